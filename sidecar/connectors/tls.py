"""Builds a TLS context from a policy's files. Call it for each connection, so that rotation is followed."""

import ssl

from sidecar.policy.endpoints import Tls
from sidecar.ports import Denied


def client_context(tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca)
    except OSError as error:
        raise Denied(f"can't load `tls.ca` from {tls.ca}: {error}") from error
    if tls.cert is not None:
        try:
            # The empty password makes an encrypted key fail here, where OpenSSL would prompt for one.
            context.load_cert_chain(tls.cert, tls.key, password="")
        except OSError as error:
            raise Denied(f"can't load `tls.cert` and `tls.key` from {tls.cert}: {error}") from error
    return context
