"""The files that the programs read, made from a seed."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import zipfile

WORDS = ["a", "bb", "c d", "", "é", "日本", "x,y", 'say "hi"', " pad ", "tab\there", "1"]
CODECS = {"gz": gzip.compress, "xz": lzma.compress, "bz2": bz2.compress}


def text(random):
    lines = [random.choice(WORDS) + random.choice(["\n", "\n", "\r\n"]) for _ in range(random.randint(1, 8))]
    return ("".join(lines) + random.choice(["", "no newline"])).encode()


def table(random):
    out = io.StringIO()
    rows = [random.choices([*WORDS, "two\nlines"], k=3) for _ in range(random.randint(0, 5))]
    csv.writer(out, lineterminator=random.choice(["\n", "\r\n"])).writerows([["a", "b", "c"], *rows])
    return out.getvalue().encode()


def document(random):
    value = {"words": random.choices(WORDS, k=3), "number": random.random(), "none": None}
    return json.dumps(value, ensure_ascii=random.random() < 0.5).encode()


def members(random):
    names = [
        f"{key}.{kind}" for key in ("s0", "./s1", "deep/" * 25 + "s2", "é") for kind in ("txt", "seg.txt")
    ]
    return {name: text(random) for name in names if random.random() < 0.7} | {"README": b""}


def tar(contents, style=tarfile.PAX_FORMAT):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=style) as archive:
        folder = tarfile.TarInfo("folder")
        folder.type = tarfile.DIRTYPE
        archive.addfile(folder)
        for name, data in contents.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return out.getvalue()


def zipped(contents, method=zipfile.ZIP_DEFLATED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        archive.mkdir("folder")
        for name, data in contents.items():
            archive.writestr(name, data)
    return out.getvalue()


def write_inputs(root, random):
    files = {"text/empty.txt": b"", "text/sub/below.txt": text(random), "text/.hidden": text(random)}
    for number, (suffix, compress) in enumerate(CODECS.items()):
        files |= {
            f"text/{number}.txt": text(random),
            f"csv/{number}.csv": table(random),
            f"json/{number}.json": document(random),
            f"packed/{number}.txt.{suffix}": compress(text(random)),
            f"tar/{number}.tar": tar(members(random), [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT][number % 2]),
            f"tar/{number}.tar.{suffix}": compress(tar(members(random))),
            f"zip/{number}.zip": zipped(
                members(random), [0, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2][number]
            ),
        }
    files |= {
        "packed/box.xz": lzma.compress(text(random)),
        "nested/tars.zip": zipped({"inner.tar": tar(members(random))}),
        "nested/zips.tar": tar({"inner.zip": zipped(members(random))}),
        "odd/bom.txt": b"\xef\xbb\xbf" + table(random),
        "odd/latin.txt": "a,b\ncafé,1\n".encode("latin-1"),
        "odd/ragged.txt": b"a,b\n1\n\n1,2,3\n",
        "broken/cut.json": document(random)[:-3],
        "broken/cut.gz": gzip.compress(text(random))[:-10],
        "broken/cut.zip": zipped(members(random))[:-30],
        "broken/noise.tar": random.randbytes(2000),
    }
    for name, data in files.items():
        path = root / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
