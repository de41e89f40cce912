"""From a URL to batches: download, verify, unpack, parse, shuffle, batch, stop midway and resume.

python examples/quickstart.py                  # a small generated corpus, served on loopback
python examples/quickstart.py URL_OR_PATH      # an archive, a folder, or a (compressed) text file
"""

import argparse
import hashlib
import io
import json
import os
import sys
import tarfile
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice, zip_longest
from pathlib import Path

import headrace as hr

ARCHIVES = (".tar", ".tgz", ".zip", ".rar")
CODECS = (".gz", ".bz2", ".xz", ".zst", ".lz4")


def build(location, sha256):
    if location.startswith(("http://", "https://")):
        paths = hr.download(location, sha256=sha256)
    else:
        paths = hr.files(location).map(lambda pair: pair[0])
    return paths.flatmap(records).shuffle(buffer_size=1000).batch(32)


def records(path):
    """Return a pipe of the records in a file, going by its suffixes."""
    file, name = hr.files(path), Path(path.lower())
    compressed = name.suffix in CODECS
    kind = name.with_suffix("").suffix if compressed else name.suffix
    if kind in ARCHIVES:
        return file.unpack().flatmap(records)
    if compressed:
        file = file.decompress()
    if kind == ".jsonl":
        return file.parse_jsonl()
    if kind in (".csv", ".tsv"):
        return file.parse_csv(delimiter="auto")
    if b"\0" in next(iter(file.read_chunks(4096)))[1]:  # not text, so the file itself is the record
        return file.read_from_stream()
    return file.readlines(decode=True, return_path=False)


def run(location, sha256):
    loader = hr.Loader(build(location, sha256), seed=7)
    total = sum(1 for _ in loader)
    print(f"Epoch 0 of {location.partition('?')[0]}: {total} batches.")

    batches = iter(loader)
    for number, batch in enumerate(islice(batches, total // 2)):
        if number == 0:
            print(f"Epoch 1 begins with {batch[0]!r:.100}")
    checkpoint = json.dumps(loader.state_dict())
    print(f"Stopped after {total // 2} batches, with a checkpoint of {len(checkpoint)} bytes.")

    resumed = hr.Loader(build(location, sha256))
    resumed.load_state_dict(json.loads(checkpoint))
    rest = 0
    for got, expected in zip_longest(resumed, batches):
        if repr(got) != repr(expected):
            sys.exit("The resumed run differs from the uninterrupted one.")
        rest += 1
    print(f"Resumed: the other {rest} batches are exactly those of an uninterrupted run.")


@contextmanager
def served_corpus():
    """Yield the URL and digest of a generated archive of JSON lines. Its cache is temporary too."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(HEADRACE_HOME=os.path.join(folder, "cache"), no_proxy="127.0.0.1")
        path = Path(folder, "corpus.tar.gz")
        with tarfile.open(path, "w:gz") as archive:
            for part in range(4):
                numbers = range(part * 2500, (part + 1) * 2500)
                text = "".join(
                    json.dumps({"id": n, "text": f"{n} squared is {n * n}"}) + "\n" for n in numbers
                )
                member = tarfile.TarInfo(f"corpus/part-{part}.jsonl")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield (
                f"http://127.0.0.1:{server.server_port}/{path.name}",
                hashlib.sha256(path.read_bytes()).hexdigest(),
            )
            server.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("location", nargs="?", metavar="URL_OR_PATH")
    parser.add_argument("--sha256", help="the digest that the download must have")
    arguments = parser.parse_args()
    if arguments.sha256 and "://" not in (arguments.location or ""):
        parser.error("--sha256 goes with a URL")
    try:
        if arguments.location:
            run(arguments.location, arguments.sha256)
        else:
            with served_corpus() as (url, digest):
                run(url, digest)
    except hr.HeadraceError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
