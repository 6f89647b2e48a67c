"""A bucket as a store of blobs."""

from collections.abc import Callable

from sidecar.connectors.s3.bucket import Bucket
from sidecar.connectors.s3.objects import Objects
from sidecar.message import MALFORMED, clean_text
from sidecar.policy.endpoints import S3Bucket
from sidecar.policy.model import StoreSpec
from sidecar.ports import Failed

MAX_KEY_BYTES = 1024


class S3Store:
    def __init__(self, where: S3Bucket, timeout: float) -> None:
        self._prefix = where.prefix
        # One try: the engine spaces the next ones, and tries other messages meanwhile.
        self._objects = Objects(Bucket(where, timeout, tries=1))

    async def get(self, key: str, version: str | None, claim: Callable[[int], None]) -> bytes:
        self._vet(key, version)
        return await self._objects.get(key, version, claim)

    async def check(self, key: str, version: str | None) -> None:
        self._vet(key, version)
        await self._objects.check(key, version)

    def _vet(self, key: str, version: str | None) -> None:
        if problem := _text_problem(key) or self._path_problem(key):
            raise Failed(MALFORMED, f"the key {problem}: {clean_text(key, 200)}")
        if version and (problem := _text_problem(version)):
            raise Failed(MALFORMED, f"the version {problem}: {clean_text(version, 200)}")

    def _path_problem(self, key: str) -> str | None:
        """S3 takes a key literally, but a proxy or a compatible server may resolve it as a path."""
        prefix = self._prefix
        if not key.startswith(prefix):
            return f"is outside the store's prefix `{prefix}`"
        if key.startswith("/", len(prefix)) and prefix[-1:] in ("", "/"):
            return "is an absolute path"
        if ".." in key and ".." in key.replace("\\", "/").split("/"):
            return "leaves the store by `..`"
        return None

    async def close(self) -> None:
        await self._objects.close()


def _text_problem(text: str) -> str | None:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        return "is not valid Unicode"
    if size > MAX_KEY_BYTES:
        return f"is {size:,} bytes long, and S3 allows {MAX_KEY_BYTES:,}"
    if "\0" in text:
        return "has a NUL character in it"
    return None if size else "is empty"


def make_store(spec: StoreSpec) -> S3Store:
    assert isinstance(spec.endpoint, S3Bucket)
    return S3Store(spec.endpoint, spec.timeout)
