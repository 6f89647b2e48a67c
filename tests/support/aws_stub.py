"""A scripted HTTP server on loopback, for answers that AWS gives and MinIO and moto can't be made to."""

import asyncio
import json
from dataclasses import dataclass, field

from aiohttp import ClientSession, web


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes
    json: dict = field(default_factory=dict)

    @property
    def operation(self):
        """Of an SQS call, such as `ReceiveMessage`."""
        return self.headers.get("X-Amz-Target", "").partition(".")[2]

    @property
    def by_botocore(self):
        return "otocore" in self.headers["User-Agent"]


def s3_error(status, code, message="", headers=None, extra=""):
    text = f'<?xml version="1.0"?>\n<Error><Code>{code}</Code><Message>{message}</Message>{extra}</Error>'
    return web.Response(status=status, text=text, content_type="application/xml", headers=headers)


def sqs_error(status, code, message=""):
    return web.json_response({"__type": f"com.amazonaws.sqs#{code}", "message": message}, status=status)


class Stub:
    """`script(seen)`, plain or async, gives a response, a dictionary for JSON, or None to ask `upstream`.

    Bytes are written to the socket as they are, and it is then closed.
    """

    def __init__(self, script=None, upstream=None, tls=None):
        self.script = script or (lambda seen: None)
        self.seen = []
        self._upstream = upstream
        self._tls = tls

    def calls(self, operation):
        return [seen.json for seen in self.seen if seen.operation == operation]

    async def __aenter__(self):
        self._http = ClientSession()
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._http.close()

    async def forward(self, seen):
        """Of SQS calls only."""
        headers = {name: seen.headers[name] for name in ("Authorization", "Content-Type", "X-Amz-Target")}
        async with self._http.post(self._upstream, json=seen.json, headers=headers) as answer:
            return web.Response(status=answer.status, body=await answer.read())

    async def _handle(self, request):
        if request.headers.get("Expect"):
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        seen = Seen(request.method, request.raw_path, request.headers.copy(), await request.content.read())
        if seen.operation:
            seen.json = json.loads(seen.body)
        self.seen.append(seen)
        answer = self.script(seen)
        if asyncio.iscoroutine(answer):
            answer = await answer
        if answer is None:
            return await self.forward(seen)
        if isinstance(answer, bytes):
            request.transport.write(answer)
            request.transport.close()
            return web.Response()
        return web.json_response(answer) if isinstance(answer, dict) else answer
