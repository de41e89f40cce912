"""An indexed pipe has exactly the items that iterating its reader gives."""

import csv
import gzip
import io
import random
import tempfile
import warnings
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.indexes import assert_same_items, read, tar_of

import headrace as hr
from headrace.datapipes.iter import FileOpener, IterableWrapper

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def agree(contents, build, suffix="", compress=False, as_text=None):
    """Check that the index gives the reader's items, or fails as the reader does."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}{suffix}") for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(gzip.compress(content, 1) if compress else content)
        if compress:
            files = hr.files(paths).decompress("gzip")
        else:
            files = FileOpener(IterableWrapper(paths), encoding=as_text) if as_text else hr.files(paths)
        try:
            expected = read(list(build(files)))
        except hr.HeadraceError:
            with pytest.raises(hr.HeadraceError):
                len(build(files).indexed())
        else:
            assert_same_items(build(files).indexed(), expected)


def texts(*pieces):
    return st.lists(st.lists(st.sampled_from(pieces), max_size=25).map("".join), min_size=1, max_size=2)


ENDS = ("\n", "\n", "\r\n", "\r")
# How the file is written, what the reader is told, and bytes to put in place of "?".
ENCODINGS = st.sampled_from(
    [
        ("utf-8", "utf-8", b"?"),
        ("utf-8", "utf-8", b"\xff?"),
        ("utf-8-sig", "utf-8", b"?"),
        ("utf-16", "utf-8", b"?"),
        ("utf-16-be", "utf-16-be", b"?"),
        ("latin-1", "latin-1", b"\xff"),
        ("gb18030", "gb18030", b"?"),
    ]
)
OPENINGS = st.sampled_from(["bytes", "bytes", "gzip", "text"])


def agree_on_text(files, encodings, opening, build):
    written, declared, odd = encodings
    contents = [text.encode(written, "ignore").replace(b"?", odd) for text in files]
    as_text = declared if opening == "text" else None
    agree(contents, lambda pipe: build(pipe, declared), compress=opening == "gzip", as_text=as_text)


@given(
    texts("a", "bc", " ", "é", "?", "\u2028", "\x0c", *ENDS),
    ENCODINGS,
    OPENINGS,
    st.fixed_dictionaries(
        {
            "skip_lines": st.integers(0, 2),
            "strip_newline": st.booleans(),
            "decode": st.booleans(),
            "errors": st.sampled_from(["ignore", "strict", "replace", "surrogateescape"]),
            "return_path": st.booleans(),
        }
    ),
)
def test_lines(files, encodings, opening, options):
    agree_on_text(files, encodings, opening, lambda pipe, name: pipe.readlines(encoding=name, **options))


DIALECTS = st.sampled_from(
    [
        {},
        {},
        {"delimiter": "auto"},
        {"delimiter": ";", "skipinitialspace": True},
        {"escapechar": "\\"},
        {"escapechar": "\\", "quoting": csv.QUOTE_NONE},
        {"quoting": csv.QUOTE_NONE},
        {"strict": True},
        {"doublequote": False},
    ]
)
SHAPES = st.sampled_from(
    [
        ("parse_csv", {}),
        ("parse_csv", {"as_tuple": True, "return_path": True}),
        ("parse_csv_as_dict", {}),
        ("parse_csv_as_dict", {"fieldnames": ["x", "y"], "restkey": "more", "restval": 0}),
    ]
)


@given(
    texts("a", "1", "é", "?", " ", ",", ",", ";", "\\", '"', '"x\ny"', '"x\r\n\r""y"', *ENDS),
    ENCODINGS,
    OPENINGS,
    SHAPES,
    DIALECTS,
    st.integers(0, 2),
)
def test_csv(files, encodings, opening, shape, dialect, skip):
    def build(pipe, encoding):
        return getattr(pipe, shape[0])(encoding=encoding, skip_lines=skip, **shape[1], **dialect)

    agree_on_text(files, encodings, opening, build)


@given(
    texts('{"a": "é"}\n', "[1, 2]\r\n", '"x"\n', "Infinity\n", "null\r", "\n", " \x0c\n", "7", "\ufeff1\n"),
    ENCODINGS,
    OPENINGS,
    st.booleans(),
)
def test_json_lines(files, encodings, opening, return_path):
    agree_on_text(
        files, encodings, opening, lambda pipe, name: pipe.parse_jsonl(encoding=name, return_path=return_path)
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_records_that_cross_blocks(encoding):
    draw = random.Random(0)
    rows = [[str(n), "é\n" * draw.choice([0, 0, 1, 9, 20_000 * (n % 500 == 0)]), "x"] for n in range(4000)]
    csv.writer(text := io.StringIO()).writerows([*rows[:2000], [], [], *rows[2000:]])
    for build in (
        lambda pipe: pipe.parse_csv(skip_lines=1),
        lambda pipe: pipe.parse_csv_as_dict(fieldnames="abc"),
        lambda pipe: pipe.header(1).readlines(decode=True, skip_lines=170_000),
    ):
        agree([text.getvalue().encode(encoding)], build)


def test_dropped_bytes_that_join_two_line_ends_are_refused(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b"\xffa\r\xff\nb\n")
    with pytest.raises(hr.HeadraceError, match="joins two line ends"):
        len(hr.files(path).parse_csv().indexed())


NAMES = st.sampled_from(
    ["a.txt", "a.jpg", "b.txt", "./b.seg.png", "d/a.txt", "d/._a.txt", "none", "é.txt", "n" * 120 + ".txt"]
)
CONTENTS = st.sampled_from([b"", b"x", b"yz" * 300, bytes(range(256)) * 1200])
# A name in place of the content makes a link.
ARCHIVES = st.lists(
    st.lists(st.tuples(NAMES, CONTENTS | CONTENTS | NAMES), max_size=7), min_size=1, max_size=2
)


def zip_of(members, method):
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members:
            info = zipfile.ZipInfo(name)
            info.external_attr = 0o120777 << 16 if isinstance(content, str) else 0
            archive.writestr(info, content, method, 1)
    return file.getvalue()


@given(
    ARCHIVES,
    st.sampled_from(["tar", "tar", "tar.gz", "zip", "stored"]),
    st.sampled_from(["", "", "*.txt", ["a*", "*.png"], None]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_archives(archives, kind, masks, whole, samples, twice):
    def build(pipe):
        pipe = pipe.concat(pipe) if twice else pipe
        if masks is None:
            pipe = pipe.load_from_tar() if kind.startswith("tar") else pipe.load_from_zip()
        else:
            pipe = pipe.load_from_archive(masks)
        pipe = pipe.read_from_stream() if whole else pipe
        return pipe.webdataset() if samples else pipe

    if kind.startswith("tar"):
        contents = [gzip.compress(tar_of(each), 1) if kind == "tar.gz" else tar_of(each) for each in archives]
    else:
        contents = [zip_of(each, zipfile.ZIP_DEFLATED if kind == "zip" else 0) for each in archives]
    agree(contents, build, suffix=f".{kind}")
