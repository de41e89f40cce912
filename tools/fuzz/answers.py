"""What headrace itself parses of a store's answers: a listing of Google's, and a wait in the headers.

An input is the body, and also the value of each header. No request is made.
"""

import json
import math
from collections.abc import Iterator
from unittest.mock import patch

from headrace._io.remote.retries import named_wait
from headrace._io.remote.stores.gcs import GCS
from tools.fuzz.documents import changed
from tools.fuzz.target import Target, expect, outcome


def check(data: bytes) -> bool:
    for header in "Retry-After", "RateLimit", "Date":
        wait = named_wait({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"} | {header: data.decode("latin-1")})
        expect(math.isnan(wait), False)
    pages = [[data], [b"{}"]]
    with patch.object(GCS, "address"), patch.object(GCS, "_get", side_effect=pages):
        found = outcome(GCS(options={}).entries("gs://data/", "", deep=False))
    if found.whole:
        items = [
            each
            for each in json.loads(data.decode(errors="replace")).get("items", ())
            if not each["name"].endswith("/")
        ]
        ours = [(name, float(version.revision.split()[0])) for name, version in found.items if version]
        expect(ours, [(each["name"], float(each["generation"])) for each in items])
    return found.whole


def seeds() -> Iterator[bytes]:
    item = {"name": "a", "size": "3", "generation": "1700000000000000", "etag": "CAE="}
    items = [
        item,
        item | {"contentEncoding": "gzip"},
        item | {"storageClass": "RAPID"},
        item | {"name": "d/"},
    ]
    yield json.dumps({"items": items, "prefixes": ["d/"], "nextPageToken": "t"}).encode()
    yield json.dumps({"kind": '"api";r=0;t=12, 21 Oct 2015 07:28:00 +0100'}).encode()


ANSWER = Target(seeds, check, changed)
