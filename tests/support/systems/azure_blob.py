"""The rigs on Azure Blob Storage, as Azurite emulates it."""

import dataclasses
import os
from functools import cached_property

import pytest

from tests.support.buckets import BucketRig, stored
from tests.support.processes import Process, free_port, listening, program
from tests.support.systems import System

ACCOUNT, KEY = "testing", "dGVzdGluZy1vbmx5LW5vLXNlY3JldA=="

# No test, and no child of one, may find real Azure credentials or ask a metadata service for them.
for name in [name for name in os.environ if name.startswith("AZURE_")]:
    del os.environ[name]
os.environ["AZURE_TOKEN_CREDENTIALS"] = "EnvironmentCredential"


def connection_string(address):
    return f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint=http://{address}/{ACCOUNT}"


class AzureServer(Process):
    mark = "azure_blob"

    def __init__(self, folder):
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        options = f"--blobHost 127.0.0.1 --blobPort {port} --inMemoryPersistence --silent"
        command = [program("azurite-blob"), *options.split(), "--skipApiVersionCheck", "--disableTelemetry"]
        accounts = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
        super().__init__(command, folder / "azurite.log", lambda: listening(port), accounts, cwd=folder)


SYSTEM = System(AzureServer, "needs Azurite", sinks={"azure_blob": "removes"}, stores={"azure_blob": ""})


class AzureRig(BucketRig):
    @property
    def policy(self):
        where = {"container": self.bucket, "prefix": self.prefix}
        return {"type": "azure-blob", **where, "connection_string": connection_string(self.server.address)}

    @property
    def endpoint(self):
        from sidecar.connectors.azure_blob.settings import AzureContainer

        return AzureContainer(**{name: value for name, value in self.policy.items() if name != "type"})

    def endpoint_at(self, address):
        return dataclasses.replace(self.endpoint, connection_string=connection_string(address))

    @cached_property
    def client(self):
        from azure.storage.blob import ContainerClient

        return ContainerClient.from_connection_string(connection_string(self.server.address), self.bucket)

    def create(self):
        self.client.create_container()

    def destroy(self):
        self.client.delete_container()

    def mend(self):
        # Azurite takes turns among requests. Once a later one is answered, none that was on its way can
        # find the container back and its blobs not yet. A new connection also queues behind those that
        # Azurite has yet to accept, where an open one would overtake them.
        for _ in range(2):
            self.client.close()
            del self.client
            assert not self.client.get_blob_client("any").exists()
        super().mend()

    def put(self, key, data, content_type="application/octet-stream", encoding=None):
        from azure.storage.blob import ContentSettings

        settings = ContentSettings(content_type, encoding)
        self.client.upload_blob(self.prefix + key, data, overwrite=True, content_settings=settings)

    def delete(self, key):
        self.client.delete_blob(self.prefix + key)

    def objects(self):
        return {
            one.name: stored(
                self.client.download_blob(one.name, decompress=False).readall(),
                one.content_settings.content_type,
                one.metadata,
            )
            for one in self.client.list_blobs(include=["metadata"])
        }


@pytest.fixture(scope="session")
def azure_blob_server(shared):
    return shared(AzureServer)


@pytest.fixture
def azure_blob_store(azure_blob_server):
    return AzureRig(azure_blob_server)


@pytest.fixture
def azure_blob_sink(azure_blob_server):
    return AzureRig(azure_blob_server, "dead/")
