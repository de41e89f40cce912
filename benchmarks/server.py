"""Serves ``/<times>/<path>`` on loopback: a file repeated, by sendfile, so that it takes almost no CPU.

It has ranges, as most servers do.
"""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@contextmanager
def serving(root: Path) -> Iterator[str]:
    """Serve ``root`` from a process of its own, and give the URL."""
    command = [sys.executable, "-I", __file__]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        _, times, *parts = self.path.split("/")
        path = Path(*parts)
        if not times.isdecimal() or ".." in parts or not path.is_file():
            self.send_error(404)
            return
        status = path.stat()
        start, size = 0, int(times) * status.st_size
        stop, span = size, re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if span and int(span[1]) < size:
            start, stop = int(span[1]), min(size, int(span[2] or size) + 1)
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(stop - start))
        self.send_header("ETag", f'"{size}-{status.st_mtime_ns}"')
        self.end_headers()
        with path.open("rb") as file, suppress(ConnectionError):  # a client may leave early
            while start < stop:
                at = start % status.st_size
                start += self.connection.sendfile(file, at, min(stop - start, status.st_size - at))

    def log_message(self, *message: object) -> None:
        pass


if __name__ == "__main__":
    from threading import Thread

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()  # ends with the parent, however that ends
