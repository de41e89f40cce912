"""Tables as spreadsheets and people save them: the clean file's rows, or an error that names the way out."""

import csv
import io
import json
import random
from pathlib import Path

import pytest
from support.samples.texts import Skipping, blocks_of, file_of

import headrace as hr
from headrace._cli import main
from headrace._core.cursor import Cursor, Run
from headrace._core.graph import Graph
from headrace.testing import check_resume

CLEAN = [{"id": "1", "name": "Ann, B"}, {"id": "2", "name": "Bo"}]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text):
    Path("a.csv").write_text(text, encoding="utf-8", newline="")
    return hr.files("a.csv")


def rows(text, **options):
    return list(file_of(text.encode(), "a.csv").parse_csv(**options))


def dicts(text, **options):
    return list(file_of(text.encode(), "a.csv").parse_csv_as_dict(**options))


@pytest.mark.parametrize(
    "text",
    [
        "id;name\n1;Ann, B\n2;Bo\n",
        '"id";"name"\r\n"1";"Ann, B"\r\n"2";"Bo"',
        "id\tname\n1\tAnn, B\n2\tBo\n",
        "id|name\n1|Ann, B\n2|Bo\n",
        "\ufeffsep=;\r\nid;name\r\n1;Ann, B\r\n2;Bo\r\n",
        '"sep=,"\nid,name\n1,"Ann, B"\n2,Bo\n',
        "sep=^\nid^name\n1^Ann, B\n2^Bo\n",
        'id, name\n1, "Ann, B"\n2, Bo\n',
        'id, name\n1,"Ann, B"\n2,Bo\n',
        "id; name\n1; Ann, B\n2; Bo\n",
        'id ,name \n1,"Ann, B"\n2,Bo\n',
        ',\nid,name\n1,"Ann, B"\n  \n2,Bo\n,\n , \n\n',
        "id;name;;\n1;Ann, B;;\n;;;\n2;Bo;;\n;;;\n",
        'id,name\n1,"Ann, B",\n2,Bo,\n',
    ],
)
def test_a_table_reads_like_the_clean_one_in_every_way(text):
    pipe = saved(text).parse_csv_as_dict()
    assert list(pipe) == list(pipe.indexed()) == CLEAN
    assert sorted(hr.Loader(pipe, lanes=3), key=str) == CLEAN
    with blocks_of(7):
        assert check_resume(pipe) == CLEAN


@pytest.mark.parametrize(
    ("text", "table"),
    [
        ("a;b\n1;2\n", [["a", "b"], ["1", "2"]]),
        ("sep=;\na;b\n", [["a", "b"]]),
        ("x;y\n1,5;2,5\n3;4,5\n", [["x", "y"], ["1,5", "2,5"], ["3", "4,5"]]),
        ("one, two\t1\nthree, four\t0\n", [["one, two", "1"], ["three, four", "0"]]),
        ("id, name\nx, Ann\n", [["id", "name"], ["x", "Ann"]]),
    ],
)
def test_rows_are_the_same_in_a_program_and_in_the_command(text, table, capsys):
    pipe = saved(text).parse_csv()
    assert main(["peek", "--json", "a.csv"]) == 0
    assert [json.loads(line)["record"] for line in capsys.readouterr().out.splitlines()] == table
    assert main(["index", "--json", "a.csv"]) == 0
    assert json.loads(capsys.readouterr().out)["items"] == len(table)
    assert list(pipe) == list(pipe.indexed()) == rows(text, delimiter="auto") == table


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\n",
        "\t",
        "name\nann\nbob\n",
        'name\nann\n""\n \nbob\n',
        "text\nfirst; second\nthird\nfourth\n",
        "first; second\nthird; fourth\nfifth\n",
        "tags\n" + "a;b\n" * 30,
        "movie genres\nAction|Drama\nWar\nDrama|War|Crime\n",
        '"a;b"\n"c;d"\n',
        "http://a/1;x=1\nhttp://a/2;x=2\n",
        "http://a/1;x=1;y=\nhttp://a/2;x=2\nhttp://a/3\nhttp://a/4;x=4\n",
        '1,"a\tb"\n2,"c\td"\n',
        "id,tags\n1,a;b\n2,c;d\n",
        "1,a;b;c\n2,d;e;f\n",
        "1,a|b\n2,c|d\n",
        "1,2|3\n4,5|6\n",
        "1,\tb\n2,\td\n",
        ",value\n0,a\n1,b\n",
        "1,,\n2,a,b\n3,c,d\n",
        "ann,\nbob,x\ncy,y\n",
        "id,token\n1, the\n2, end\n",
        "milk\nbread,jam\neggs,ham,tea\ntea,milk\n",
        'id,text\n1,"a, b\nc, d"\n2,"e\nf,g"\n',
        'inches,n\n5" disk,1\n3" disk,2\n',
        "a,b\n1,2\n\nc,d\n3,4\n",
        "x,y\nNA,?\n1,2\n3,4\n",
        "id,n\n1,many\n2,2\n3,4\n",
        "word,n\nthe,9\ntotal,4\n",
    ],
)
def test_a_sound_file_gives_what_the_csv_module_gives(text):
    assert rows(text) == list(csv.reader(io.StringIO(text)))


def test_urls_with_labels_are_still_split():
    assert rows("http://a/1;cat\nhttp://a/2;dog\n") == [["http://a/1", "cat"], ["http://a/2", "dog"]]


def test_tables_that_the_csv_module_wrote_come_back():
    draw = random.Random(0)
    cells = ["", "7", "1.5", "word", "a, b", "a; b", "a;b", "a|b", 'say "x"', "two\nlines", " lead"]
    for _ in range(400):
        names = ["id", "text", "label", "note"][: draw.randint(1, 4)]
        table = [
            names,
            *([str(n), *draw.choices(cells, k=len(names) - 1)] for n in range(draw.randint(1, 6))),
        ]
        csv.writer(file := io.StringIO(), delimiter=draw.choice(",,;\t")).writerows(table)
        assert rows(file.getvalue()) == table


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [("1,5;2,5\n3,5;4,5\n", ";"), ("so; it is\nand; so on\n", ";"), ("a;b\n", ";"), ("a;b\nc;d\ne\n", ";")],
)
def test_a_separator_that_may_be_text_is_an_error(text, delimiter):
    with pytest.raises(csv.Error, match=r"""a\.csv.*semicolons.*delimiter=';'.*delimiter=","'?"""):
        rows(text)
    for each in delimiter, ",":
        assert rows(text, delimiter=each, skipinitialspace=False) == list(
            csv.reader(io.StringIO(text), delimiter=each)
        )
    assert rows(text, delimiter="auto") == rows(text, delimiter=delimiter)


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize(
    "title",
    [
        "Report\n",
        "Sales report,,\n,,\n",
        "Sales,2024\nBy region\n\n",
        '"Sales\nreport",,\n',
        "Who,,Sales\n",
        "From:,x\nTo:,y\nBy:,z\nOn:,w\n\n",
    ],
)
def test_a_title_is_an_error_that_gives_the_lines_to_skip(title, delimiter):
    text, count = (title + "id,name,n\n1,a,2\n2,b,3\n").replace(",", delimiter), title.count("\n")
    for pipe in saved(text).parse_csv(), saved(text).parse_csv_as_dict().indexed():
        with pytest.raises(csv.Error, match=rf"a\.csv.*title.*skip_lines={count} .*as_is=True"):
            list(pipe)
    assert rows(text, skip_lines=count)[0] == ["id", "name", "n"]
    assert rows(text, as_is=True) == list(csv.reader(io.StringIO(text)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,mass\n,kg\na,1\nb,2\n", "row of units.*skip_lines="),
        ("name,kind,n\na,x,1\nb,y,2\nTotal,,3\n,,\n", "line 4.*row of totals"),
    ],
)
def test_a_row_that_is_no_record_is_an_error(text, cause):
    for pipe in saved(text).parse_csv(), saved(text).parse_csv_as_dict().indexed():
        with blocks_of(9), pytest.raises(csv.Error, match=f"{cause}.*as_is=True"):
            list(pipe)
    assert rows(text, as_is=True) == list(csv.reader(io.StringIO(text)))


def test_no_cell_is_lost_to_a_repeated_name():
    for header in "a,a", "a, a":
        with pytest.raises(csv.Error, match=r"a\.csv has the column 'a' twice.*fieldnames="):
            dicts(f"{header}\n1,2\n")
    assert dicts("a,a\n1,2\n", fieldnames="xy", skip_lines=1) == [{"x": "1", "y": "2"}]
    spaced = "a,,b,,c\n" + "1,,2,,3\n" * 60
    assert dicts(spaced)[-1] == {"a": "1", "": "", "b": "2", "c": "3"}
    with pytest.raises(csv.Error, match="line 62, has a value in one of several columns with no name"):
        dicts(spaced + "1,x,2,,3\n")
    assert dicts("a,,\n" + "1,,\n" * 60 + "2,x,y\n")[-2:] == [{"a": "1"}, {"a": "2", None: ["x", "y"]}]


def test_in_one_column_an_empty_value_is_a_record():
    assert dicts('a\n1\n""\n \n\n2\n') == [{"a": "1"}, {"a": ""}, {"a": " "}, {"a": "2"}]


@pytest.mark.parametrize("size", [3, 4096])
@pytest.mark.parametrize(
    ("text", "delimiter", "cause"),
    [
        ('a,b\n1,"x\n2,y\n3,"z"\n', ",", "stray quote, which joins 3 lines"),
        ('a,b\n1,"No" she said\n', ",", "stray quote, which would be lost"),
        ('a,b\n"x,1\n2,y"\n3,z\n4,w\n', ",", "whole row"),
        ('a\t1\n"x\t0\ny"\t1\n', "\t", "whole row"),
        ('a\t1\n0\t"x\n1\ty\n2\tz"\n', "\t", "whole row"),
        ('a\t1\n0\t"x\ny"\t1\nb\t1\n', "\t", "whole row"),
    ],
)
def test_a_quote_that_is_text_is_an_error(text, delimiter, cause, size):
    pipe = saved(text).parse_csv(delimiter=delimiter)
    with blocks_of(size):
        for each in pipe, pipe.indexed():
            with pytest.raises(csv.Error, match=rf"a\.csv, line 2.*{cause}.*quoting=csv\.QUOTE_NONE"):
                list(each)
        assert check_resume(Skipping(pipe))[0] == text.split("\n")[0].split(delimiter)
    plain = rows(text, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    assert plain == [line.split(delimiter) for line in text.splitlines()]
    assert rows(text, delimiter=delimiter, as_is=True) == list(
        csv.reader(io.StringIO(text), delimiter=delimiter)
    )


def test_line_ends_in_quotes_between_tabs():
    assert rows('a\t"x\ny"\tb\n', delimiter="\t") == [["a", "x\ny", "b"]]
    with pytest.raises(csv.Error, match="quoting=csv.QUOTE_MINIMAL"):
        rows('"x\t0\ny"\t1\n', delimiter="\t")
    assert rows('"x\t0\ny"\t1\n', delimiter="\t", quoting=csv.QUOTE_MINIMAL) == [["x\t0\ny", "1"]]


def test_a_run_from_an_earlier_release_counts_rows_as_that_did():
    pipe = file_of(b"a,b\n,\n1,2\n").parse_csv_as_dict()
    cursor = Cursor(pipe, Run(Graph(pipe), 0, order=1))
    assert list(pipe._run(cursor)) == [{"a": "", "b": ""}, {"a": "1", "b": "2"}]


@pytest.mark.parametrize("missing", ["-", "--", "n.a.", "<NA>"])
def test_a_first_row_of_missing_values_is_no_row_of_units(missing):
    text = f"x,y\n{missing},{missing}\n1,2\n3,4\n"
    assert rows(text) == [["x", "y"], [missing, missing], ["1", "2"], ["3", "4"]]
    with pytest.raises(csv.Error, match="row of units"):
        rows("x,y\n-,kg\n1,2\n3,4\n")
