import os
import uuid
from types import SimpleNamespace

import pytest
from support.servers.stores import aistore, relay

from headrace._core.concurrency import thread_pool
from headrace._io.remote import retries


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_WAIT", 0)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """On a slow machine too, a listing is fresh, and stopped threads end before requests are counted."""
    monkeypatch.setattr("headrace._io.remote.network._PATIENCE_SECONDS", 60)
    monkeypatch.setattr(thread_pool, "_JOIN_SECONDS", 60)


@pytest.fixture(scope="session")
def moto_port():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server.get_host_and_port()[1]
    server.stop()


@pytest.fixture
def s3(moto_port, monkeypatch):
    """An empty bucket. Clients reach it through ``relay``, with dummy keys and no other settings."""
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.s3.models import s3_backends

    backend, bucket = s3_backends[DEFAULT_ACCOUNT_ID]["aws"], uuid.uuid4().hex
    backend.create_bucket(bucket, "us-east-1")
    with relay(moto_port) as between:
        settings = {
            "AWS_ENDPOINT_URL": between.url,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)

        def put(key, data):
            backend.put_object(bucket, key, data)
            return f"s3://{bucket}/{key}"

        yield SimpleNamespace(root=f"s3://{bucket}", put=put, relay=between, backend=backend)
    for key in list(backend.get_bucket(bucket).keys):
        backend.delete_object(bucket, key)


@pytest.fixture
def ais():
    with aistore() as server, relay(server.server_port) as between:
        objects = server.buckets["data"] = {}

        def put(key, data):
            objects[key] = data
            return f"ais://data/{key}"

        yield SimpleNamespace(root="ais://data", put=put, relay=between, server=server)
