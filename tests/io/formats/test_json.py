import io
import json
import pickle
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.samples.texts import Skipping, blocks_of, file_of

import headrace as hr
from headrace.datapipes.iter import IterableWrapper
from headrace.testing import check_resume

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.integers(-(2**70), 2**70) | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=5,
)
TOKENS = [
    *'[]{},:" \t-+.eE019\\\x0c\x00\x7f',
    "\\ud800",
    "\\udc00",
    "\\u0041",
    "\\n",
    "9" * 19,
    "NaN",
    "null",
]
SCRAPS = st.lists(st.sampled_from(TOKENS), min_size=1, max_size=6).map("".join)


@given(st.lists(VALUES, max_size=5), st.booleans(), st.sampled_from([3, 4096]))
def test_what_python_writes_is_read_back(values, ascii_only, size):
    text = "\n".join(json.dumps(value, ensure_ascii=ascii_only) for value in values)
    with blocks_of(size):
        assert repr(list(file_of(text.encode()).parse_jsonl())) == repr(values)


@settings(max_examples=max(300, settings().max_examples))
@given(st.lists(SCRAPS | SCRAPS.map('"{}"'.format), max_size=4))
def test_each_line_is_taken_or_refused_as_by_json_loads(lines):
    expected, refused = [], []
    for number, line in enumerate(lines, 1):
        try:
            expected += [json.loads(line)] if line.strip() else []
        except ValueError:
            refused.append(number)
    pipe = Skipping(file_of("\n".join(lines)).parse_jsonl())
    assert repr(list(pipe)) == repr(expected)
    assert [error.lineno for error in pipe.errors] == refused


@pytest.mark.parametrize(
    "line",
    [
        *(str(sign * (2**bits + step)) for sign in (1, -1) for bits in (63, 64, 200) for step in (-1, 0, 1)),
        *[
            "19999999999999999999",
            "-9999999999999999999",
            "-0",
            "-0.0",
            "1e999",
            "1e-999",
            "1E5",
            "-Infinity",
        ],
        *['"\\ud800"', '"\\ud800\\u0041"', '"\\udc00\\ud800"', '{"a":1,"b":2,"a":3}', "0." + "123456789" * 9],
    ],
)
def test_awkward_values_are_those_of_json_loads(line):
    assert repr(list(file_of(line.encode()).parse_jsonl())) == repr([json.loads(line)])


@pytest.mark.parametrize(
    "bad", ["1 2", "{}{}", '{"a":\n1}', '{"a": 1', "[" * 100_000], ids=lambda bad: bad[:8]
)
def test_a_bad_line_is_an_error_after_the_lines_before_it(bad):
    items = iter(file_of(f"1\n\n2\n{bad}\n3\n".encode(), "a.jsonl").parse_jsonl())
    assert [next(items), next(items)] == [1, 2]
    with pytest.raises(json.JSONDecodeError, match=r"a\.jsonl, line 4, is not valid JSON") as raised:
        next(items)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(copy, hr.HeadraceError)
    assert (str(copy), copy.lineno) == (str(raised.value), 4)


@pytest.mark.parametrize("size", [4, 4096])
def test_bad_lines_can_be_skipped_one_by_one(size):
    pipe = Skipping(file_of(b'x\n1\n\n{\n"\xfc"\n2\n3\n[').parse_jsonl())
    with blocks_of(size):
        assert list(pipe) == [1, 2, 3]
        assert [str(error).split(",")[1] for error in pipe.errors] == [f" line {n}" for n in (1, 4, 5, 8)]
        assert check_resume(pipe) == [1, 2, 3]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_boms_line_ends_and_blank_lines_change_nothing(tmp_path, encoding, end):
    text = end.join(['{"a": "ü\u2028"}', "", " ", "null", "[2]"])
    (path := tmp_path / "a.jsonl").write_bytes(text.encode(encoding))
    for pipe in hr.files(path), IterableWrapper([path]).open_files():
        assert list(pipe.parse_jsonl()) == [{"a": "ü\u2028"}, None, [2]]


def test_latin1_is_read_if_declared_and_refused_if_not():
    assert list(file_of(b'"\xc3\xa9"').parse_jsonl(encoding="latin-1")) == ["Ã©"]
    for pipe in file_of(b'"M\xfcller"').parse_jsonl(), file_of(b'"M\xfcller"').parse_json_files():
        with pytest.raises(UnicodeDecodeError, match=r"a\.txt.*encoding="):
            list(pipe)


def test_records_resume_below_a_shuffle():
    pipe = IterableWrapper([("a", b"1\n\n2\n3\n"), ("b", b"4\n5")]).parse_jsonl(return_path=True)
    with blocks_of(4):
        items = check_resume(pickle.loads(pickle.dumps(pipe)).shuffle(buffer_size=3))
    assert sorted(items) == list(zip("aaabb", range(1, 6), strict=True))


def test_an_error_further_down_gets_the_file_and_line():
    with pytest.raises(ZeroDivisionError) as raised:
        list(file_of(b"1\n\n0\n", "a.jsonl").parse_jsonl().map(lambda n: 1 / n))
    assert raised.value.__notes__[0].endswith("a.jsonl, line 3")


def test_whole_files_are_parsed_with_the_keywords_and_closed():
    files = [io.StringIO("\ufeff[1.5]"), io.BytesIO("[1.5]".encode("utf-16")), b"\xef\xbb\xbf[1.5]"]
    pipe = IterableWrapper(list(zip("abc", files, strict=True))).parse_json_files(parse_float=Decimal)
    assert len(pipe) == 3
    assert repr(check_resume(pipe)) == repr([(name, [Decimal("1.5")]) for name in "abc"])
    assert len(check_resume(pipe.shuffle(buffer_size=3))) == 3
    assert list(IterableWrapper([("a", files[0])], deepcopy=False).parse_json_files()) == [("a", [1.5])]
    assert files[0].closed


def test_each_parser_points_to_the_other():
    with pytest.raises(json.JSONDecodeError, match=r"a\.txt, line 2.*parse_jsonl"):
        list(file_of(b"{}\n{}\n").parse_json_files())
    with pytest.raises(json.JSONDecodeError, match=r"a\.txt, line 1.*parse_json_files"):
        list(file_of(b"[\n1\n]\n").parse_jsonl())


@pytest.mark.parametrize(
    ("text", "cause"), [(b"1" * 5000, "digits"), (b"[" * 500_000, "recursion|Stack")], ids=["long", "deep"]
)
def test_a_file_past_the_limits_of_python_is_named(text, cause):
    with pytest.raises(hr.HeadraceError, match=rf"a\.json cannot be read as JSON.*({cause})"):
        list(IterableWrapper([("a.json", text)]).parse_json_files())


def test_the_error_of_a_hook_stays_its_own():
    with pytest.raises(ValueError, match=r"^invalid literal"):
        list(IterableWrapper([("a.json", b"1.5")]).parse_json_files(parse_float=int))
