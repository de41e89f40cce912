"""Each cloud has ``root``, ``put(name, data)``, and ``options`` for ``hr.files``. Its client is on its defaults."""

import uuid
from types import SimpleNamespace

import pytest
from support.servers import azurite
from support.servers.google import google_storage
from support.servers.hub import hub as hub_server

from headrace._core.concurrency import thread_pool
from headrace._io.remote import retries


@pytest.fixture(autouse=True)
def no_account(monkeypatch, tmp_path):
    """No login of the developer's is in reach, no metadata service is asked, and no usage is reported."""
    settings = {"NO_GCE_CHECK": "true", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": tmp_path / "hf"}
    for name, value in (settings | {"NETRC": tmp_path / "netrc"}).items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between tries, which are noted and not made. Nothing else depends on the machine's speed."""
    monkeypatch.setattr(retries, "sleep", (noted := []).append)
    monkeypatch.setattr("headrace._io.remote.network._PATIENCE_SECONDS", 60)
    monkeypatch.setattr(thread_pool, "_JOIN_SECONDS", 60)
    return noted


def _cloud(root, put, options, **more):
    return SimpleNamespace(root=root, put=put, options={"storage_options": options}, **more)


@pytest.fixture
def google():
    with google_storage() as server:
        options = {"endpoint_url": server.url, "token": "anon", "project": "dummy"}
        yield _cloud("gs://data", server.files.__setitem__, options, server=server)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    from huggingface_hub import constants  # it has read the environment of the shell

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "hf" / "token"))
    with hub_server() as server:
        server.token = "hf_dummy_token"
        options = {"endpoint": server.url, "token": server.token}
        yield _cloud("hf://datasets/me/set", server.files.__setitem__, options, server=server)


@pytest.fixture(scope="session")
def azurite_port(tmp_path_factory):
    if not azurite.PROGRAM:
        pytest.skip("azurite-blob is not on PATH: npm install --global azurite")
    with azurite.azurite(tmp_path_factory.mktemp("azurite")) as port:
        yield port


@pytest.fixture
def azure(azurite_port):
    from azure.storage.blob import ContainerClient

    text, name = azurite.connection_string(azurite_port), uuid.uuid4().hex
    with ContainerClient.from_connection_string(text, name) as container:
        container.create_container()

        def put(key, data, **options):
            container.upload_blob(key, data, overwrite=True, **options)

        yield _cloud(f"az://{name}", put, {"connection_string": text}, container=container, port=azurite_port)
        container.delete_container()


@pytest.fixture(params=["google", "azure", "hub"])
def cloud(request):
    return request.getfixturevalue(request.param)
