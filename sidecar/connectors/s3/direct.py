"""The fast path: a GET signed here and sent by aiohttp, without botocore's event system and parsers.

It decides nothing. Address, addressing style and region are copied from a request that botocore made and S3
accepted, and credentials come from botocore's chain. Whatever it can't copy stays with aiobotocore.
"""

import asyncio
import html
import os
import re
import ssl
import time
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import aiohttp
from botocore.httpsession import create_urllib3_context, get_cert_path
from botocore.utils import get_environ_proxies
from yarl import URL

from sidecar.connectors.aws import CONNECT_TIMEOUT, MAX_CONNECTIONS, Client, Refusal
from sidecar.connectors.s3.signing import GetSigner, Keys

_PLAIN_SIGV4 = re.compile(r"AWS4-HMAC-SHA256 Credential=[^,]+/\d{8}/([^/,]+)/s3/aws4_request,")
_ERROR_LIMIT = 16 * 1024
_IDLE_TIMEOUT = 12.0  # S3 closes a connection after about 20 idle seconds.


class Route(NamedTuple):
    """Where botocore sent a GET, less the key."""

    origin: str
    path: str
    region: str


def route_of(request: Any, key: str) -> Route | None:
    """None for what needs more than plain SigV4: directory buckets, multi-region access points, Outposts."""
    authorization = request.headers.get("Authorization", "")
    signed = _PLAIN_SIGV4.match(authorization.decode() if isinstance(authorization, bytes) else authorization)
    url, quoted = urlsplit(request.url), quote(key)
    if not signed or url.username or not url.path.endswith(f"/{quoted}"):
        return None
    host = url.netloc.lower().removesuffix(":443" if url.scheme == "https" else ":80")
    return Route(f"{url.scheme}://{host}", url.path.removesuffix(quoted), signed[1])


class DirectGets:
    def __init__(self) -> None:
        self.route: Route | None = None  # None while GETs must go through aiobotocore.
        self._http: aiohttp.ClientSession | None = None
        self._tls: ssl.SSLContext | bool = True

    async def follow(self, route: Route, client: Client) -> None:
        scheme, _, host = route.origin.partition("://")
        endpoint = (await client.connected()).meta.endpoint_url
        if scheme in get_environ_proxies(endpoint):
            return
        if scheme == "https" and self._tls is True:
            bundle = client.session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
            self._tls = _tls_context(bundle)
        self._credentials = await client.session.get_credentials()
        self._signer = GetSigner(host, route.region)
        if self._http is None:
            self._http = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=MAX_CONNECTIONS, keepalive_timeout=_IDLE_TIMEOUT),
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),  # The caller has the deadline.
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"Accept-Encoding": "identity", "User-Agent": "deadletter-sidecar"},
                auto_decompress=False,
            )
        self.route = route

    async def send(
        self, route: Route, key: str, version: str | None, span: str | None
    ) -> aiohttp.ClientResponse:
        """A successful answer, its body unread. Raises `Refusal` for any other."""
        assert self._http is not None
        path = route.path + quote(key)
        query = f"versionId={quote(version, safe='')}" if version else ""
        found = await self._credentials.get_frozen_credentials()
        keys = Keys(found.access_key, found.secret_key, found.token)
        headers = self._signer.headers(keys, path, query, time.time())
        if span:
            headers["Range"] = span
        url = URL(f"{route.origin}{path}?{query}" if query else route.origin + path, encoded=True)
        response = await self._http.get(url, headers=headers, allow_redirects=False, ssl=self._tls)
        if response.status < 300:
            return response
        try:
            body = await response.content.readexactly(_ERROR_LIMIT)
        except asyncio.IncompleteReadError as short:
            body = short.partial
        finally:
            response.release()
        raise Refusal(response.status, _field(body, b"Code"), _field(body, b"Message"), response.headers)

    async def close(self) -> None:
        http, self._http, self.route = self._http, None, None
        if http is not None:
            await http.close()


def _tls_context(bundle: str | None) -> ssl.SSLContext:
    """Trusts exactly what botocore does."""
    context: ssl.SSLContext = create_urllib3_context()
    context.check_hostname = True
    context.load_verify_locations(get_cert_path(bundle or True))
    return context


def _field(body: bytes, name: bytes) -> str:
    """One element of an S3 error document, and nothing from any other document."""
    error = body.partition(b"<Error")[2]
    value, closed, _ = error.partition(b"<%s>" % name)[2].partition(b"</%s>" % name)
    return html.unescape(value.decode(errors="replace")) if closed else ""
