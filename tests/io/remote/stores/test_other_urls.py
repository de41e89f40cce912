"""``hr.files`` and ``hr.download`` through fsspec's own file systems."""

import os
import sys
import traceback
import uuid

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.datapipes.iter import IterableWrapper


def contents(pipe):
    return [(name, stream.read()) for name, stream in pipe]


NAMES = st.lists(st.sampled_from(["a", "ab", "b", ".a", "a-b"]), min_size=1, max_size=3).map("/".join)
STEPS = st.sampled_from(["a", "b", "*", "a*", "?b", "[!a]", "**", ".*", "{a,ab,b,a-b}", "{a,b}*"])


@given(st.sets(NAMES, min_size=3, max_size=12), st.lists(STEPS, min_size=1, max_size=3), st.booleans())
def test_a_pattern_finds_in_a_store_what_it_finds_on_disk(tmp_path_factory, names, steps, slash):
    folder, root = tmp_path_factory.mktemp("tree"), f"memory://{uuid.uuid4().hex}"
    for name in names:
        if not any(other.startswith(name + "/") for other in names):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()
            fsspec.filesystem("memory").pipe(f"{root}/{name}", b"")

    def found(top):
        try:
            return [name[len(top) :] for name, _ in hr.files(f"{top}/{'/'.join(steps)}{'/' * slash}")]
        except FileNotFoundError:
            return None

    assert found(root) == found(f"file://{folder}") == found(str(folder))


def test_chains_and_local_urls(tmp_path):
    root = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe({f"{root}/a.txt": b"a", f"{root}/b.txt": b"b"})
    options = {"simplecache": {"cache_storage": str(tmp_path / "kept")}}
    found = contents(hr.files(f"simplecache::{root}/*.txt", storage_options=options))
    assert found == [(f"simplecache::{root}/{name}.txt", name.encode()) for name in "ab"]
    assert [data for _, data in contents(hr.files(f"file://{tmp_path}/kept"))] in ([b"a", b"b"], [b"b", b"a"])
    (tmp_path / "c").write_text("c")
    assert [data for _, data in contents(hr.files(tmp_path / "c", f"{root}/b.txt"))] == [b"c", b"b"]


def test_a_subfolder_that_cannot_be_listed_is_an_error_not_fewer_files(monkeypatch):
    root, real = f"memory://{uuid.uuid4().hex}", MemoryFileSystem.ls
    fsspec.filesystem("memory").pipe({f"{root}/a/x": b"", f"{root}/b/x": b""})

    def ls(self, path, **options):
        if path.endswith("/b"):
            raise PermissionError(path)
        return real(self, path, **options)

    monkeypatch.setattr(MemoryFileSystem, "ls", ls)
    with pytest.raises(PermissionError):
        len(hr.files(root + "/"))


@pytest.mark.parametrize("build", [hr.files, hr.download])
@pytest.mark.parametrize(
    ("url", "module"),
    [("s3://b/a", "s3fs"), ("gs://b/a", "gcsfs"), ("hf://a/b", "huggingface_hub"), ("zip://a::s3://b/c", "s3fs"),
     ("memory://a", "fsspec"), ("az://a/b", "adlfs")],
)  # fmt: skip
def test_a_missing_extra_raises_when_the_pipe_is_built(monkeypatch, build, url, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=f"pip install {module}"):
        build(url)


def test_bad_arguments():
    with pytest.raises(ValueError, match="no such protocol"):
        hr.files("s4://bucket/a")
    with pytest.raises(ValueError, match="storage_options"):
        hr.files(os.curdir, storage_options={"anon": True})
    with pytest.raises(TypeError, match="dict"):
        hr.files("memory://a", storage_options="anon")


def test_a_file_with_no_etag_is_indexed_anew_when_only_its_end_has_changed():
    url, first = f"memory://{uuid.uuid4().hex}/a.txt", b"x" * 5000
    for lines in ([first, b"a", b"bbb"], [first, b"ccc", b"d"]):
        MemoryFileSystem().pipe(url, b"\n".join(lines))
        assert list(hr.files(url).readlines(return_path=False).indexed()) == lines


class Refusing(MemoryFileSystem):
    """Quotes its token when it refuses one kind of call, as some clients do."""

    protocol = "refusing"
    _strip_protocol = classmethod(lambda cls, path: "/" + path.removeprefix("refusing://").strip("/"))

    def __init__(self, token, call):
        def refuse(*arguments, **options):
            raise PermissionError(f"bad token: {token!r}, {token}")

        super().__init__()
        setattr(self, call, refuse)


@pytest.mark.parametrize("call", ["info", "cat_file"])
@pytest.mark.parametrize("how", ["files", "download", "open_files_by_fsspec"])
def test_a_credential_that_a_client_quotes_is_masked(monkeypatch, tmp_path, how, call):
    monkeypatch.setenv("HEADRACE_HOME", str(tmp_path))
    fsspec.register_implementation("refusing", Refusing, clobber=True)
    MemoryFileSystem().pipe(path := f"/{uuid.uuid4().hex}/a", b"data")
    url, options = f"refusing:/{path}", {"token": "hunter22\n" * 40, "call": call}
    if how == "open_files_by_fsspec":
        pipe = IterableWrapper([url]).open_files_by_fsspec("rb", **options)
    else:
        pipe = getattr(hr, how)(url, storage_options=options)
    with pytest.raises(PermissionError, match="bad token") as caught:
        list(pipe if how == "download" else contents(pipe))
    assert "hunt" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("scheme", ["file", "memory"])
def test_a_folder_whose_name_looks_like_a_pattern_is_that_folder(scheme, tmp_path):
    for folder in "set[1]", "set1":
        fsspec.filesystem(scheme, auto_mkdir=True).pipe(f"{tmp_path}/{folder}/a.txt", folder.encode())
        assert [data for _, data in contents(hr.files(f"{scheme}://{tmp_path}/set[1]"))] == [b"set[1]"]
