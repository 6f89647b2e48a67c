"""Calls to one bucket through aiobotocore."""

from typing import Any

from sidecar.connectors.aws import Client, Refusal
from sidecar.policy.endpoints import S3Bucket
from sidecar.ports import Unavailable


class NoSuchBucket(Unavailable):
    pass


class Bucket:
    def __init__(self, where: S3Bucket, timeout: float, tries: int = 2) -> None:
        self.name = where.bucket
        self.prefix = where.prefix
        self.place = f"S3 bucket `{where.bucket}`"
        self.client = Client("s3", where, self.place, timeout=timeout, tries=tries)

    async def call(self, operation: str, permission: str, **parameters: Any) -> Any:
        """Raises `Unavailable` for any error."""
        try:
            return await self.client.call(operation, Bucket=self.name, **parameters)
        except Refusal as refusal:
            raise self.outage(refusal, permission) from refusal

    def outage(self, refusal: Refusal, permission: str) -> Unavailable:
        if refusal.code == "NoSuchBucket":
            return NoSuchBucket(f"{self.place} does not exist (NoSuchBucket)")
        return refusal.outage(self.place, permission)

    async def close(self) -> None:
        await self.client.close()
