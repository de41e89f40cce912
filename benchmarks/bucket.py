"""A bucket in SeaweedFS's S3 gateway on loopback, behind a proxy that makes it seem far away."""

from __future__ import annotations

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

NAME = "data"
DELAY_SECONDS = 0.03
KEY = "dummy"
_USERS = [
    {"name": "anonymous", "actions": ["Admin", "Read", "Write", "List"]},
    {"name": "reader", "credentials": [{"accessKey": KEY, "secretKey": KEY}], "actions": ["Read", "List"]},
]
_START_SECONDS = 60
_SERVICES = ("master", "volume", "filer", "s3")


@contextmanager
def serving(files: Mapping[str, bytes]) -> Iterator[str]:
    """Put ``files`` in the bucket ``NAME``, which takes ``KEY`` or no key, and give the proxy's URL."""
    if not (weed := shutil.which("weed")):
        sys.exit(
            "SeaweedFS is missing: weed is not on PATH. Get it with: conda install -c conda-forge seaweedfs"
        )
    ports = _free_ports([f"{name}.port{kind}" for name in _SERVICES for kind in ("", ".grpc")])
    with tempfile.TemporaryDirectory() as folder:
        (users := Path(folder, "users.json")).write_text(json.dumps({"identities": _USERS}))
        command = [
            sys.executable,
            "-I",
            __file__,
            str(ports["s3.port"]),
            weed,
            "server",
            "-s3",
            f"-dir={folder}",
        ]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
        command += [
            "-master.volumeSizeLimitMB=256",
            "-volume.max=32",
            "-volume.minFreeSpace=0",
            f"-s3.config={users}",
        ]
        command += [f"-{name}={port}" for name, port in ports.items()]
        settings = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        with subprocess.Popen(
            command, env=settings, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as process:
            url = f"http://127.0.0.1:{int(process.stdout.readline())}"
            for name, content in {"": b"", **files}.items():
                _put(f"http://127.0.0.1:{ports['s3.port']}/{NAME}/{name}", content)
            yield url
    for port in ports.values():
        for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
            left.unlink()


def _free_ports(names: list[str]) -> dict[str, int]:
    with ExitStack() as held:
        return {
            name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in names
        }


def _put(url: str, content: bytes) -> None:
    deadline = time.monotonic() + _START_SECONDS
    request = Request(url, content, {"Content-Type": "application/octet-stream"}, method="PUT")
    while True:
        try:
            return build_opener(ProxyHandler({})).open(request, timeout=_START_SECONDS).close()
        except OSError:  # it is still starting
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


async def _pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
    with suppress(OSError, asyncio.IncompleteReadError):
        while data := await (reader.readuntil(b"\r\n\r\n") if delay else reader.read(1 << 20)):
            if delay:
                await asyncio.sleep(delay)
            writer.write(data)
            await writer.drain()
    writer.close()


async def _proxy(port: int) -> None:
    """Delay each request, which must have no body, and nothing else: connecting is free, and bytes are fast."""

    async def relay(requests: asyncio.StreamReader, answers: asyncio.StreamWriter) -> None:
        from_store, to_store = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        await asyncio.gather(_pass_on(requests, to_store, DELAY_SECONDS), _pass_on(from_store, answers, 0))

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # ends with the parent, however that ends


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the store is killed then too
    with subprocess.Popen(sys.argv[2:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as store:
        try:
            asyncio.new_event_loop().run_until_complete(_proxy(int(sys.argv[1])))
        finally:
            store.kill()
    os._exit(0)  # clients may still be connected
