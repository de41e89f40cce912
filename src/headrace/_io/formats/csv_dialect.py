"""Judges from a CSV file's first lines how it was saved: its separator, spaces, and title rows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import compress
from typing import Any, TypeAlias

SAMPLE_LINES = 50
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "vertical bars"}
_MOST_TITLE_ROWS = 10
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?\s*", re.IGNORECASE)
_MISSING = re.compile(
    r"\s*(#.*|n[/.]?a\.?|<na>|nan|null|none|missing|unknown|[-+]?inf\w*|[?.]|\\N)\s*", re.IGNORECASE
)
_DASHES = re.compile(r"\s*[-\u2013\u2014]{1,2}\s*")
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_URL = re.compile(r"\w+://[^;\s]*(;[^;=\s]+=[^;\s]*)*")  # with parameters, as in ;jsessionid=1
_QUOTED_FIELD = re.compile(r'(^|,) ?"[^"]*(?:""[^"]*)*"(?=,|\r?$)', re.MULTILINE)

Rows: TypeAlias = list[list[str]]


def is_blank(row: list[Any]) -> bool:
    return not "".join(map(str, row)).strip()


def filled(rows: Rows) -> Rows:
    return list(compress(rows, map(str.strip, map("".join, rows))))


def likely_separator(sample: str, parse: Callable[[str], Rows]) -> str:
    """Return the separator with which ``parse`` gives the most regular table, or else a comma."""
    if not any(each in sample for each in SEPARATORS if each != ","):
        return ","
    unquoted = _QUOTED_FIELD.sub(r'\1""', sample)
    scores = {each: _regularity(filled(parse(each))) for each in SEPARATORS if each in unquoted}
    rival = max((each for each in scores if each != ","), key=scores.__getitem__, default=None)
    if rival is None:
        return ","
    commas, rivals = scores.get(",", (0.0, 0))[0], scores[rival][0]
    if rivals < 0.5:  # rows of any length, or a long title
        rows = parse(rival)
        is_table = min(map(len, filled(rows)), default=0) > 1 or _header_after_gap(rows)
        return rival if commas < 0.9 and is_table else ","
    # Where commas give a regular table too, they are the separator unless they all stand in numbers.
    if commas > rivals or (commas == rivals and rival != "\t" and re.search(r"(?<!\d),|,(?!\d)", sample)):
        return ","
    return rival


def is_separator(rival: str, sample: str, parse: Callable[[str], Rows]) -> bool | None:
    """Say whether the likely separator is the file's, and not text in its cells. None means it may be either."""
    rows, by_commas = parse(rival), filled(parse(","))
    table = filled(rows[(title := title_rows(rows)) :])
    if _has_header(table) and (title or _regularity(by_commas)[0] < 1):
        return True
    if _regularity(by_commas)[0] == 1:
        if rival == "|" or re.search(r",\t|\t,", sample):
            return False
        commas_are_text = not re.search(r"(?<!\d),(?! )|,(?![\d ])", sample)
        return True if rival == "\t" and commas_are_text else None
    if len(first := filled(rows)[0]) == 1:  # the name of the only column, unless it reads like a title
        return None if title and " " in first[0].strip() else False
    if rival == ";" and all(_URL.fullmatch(";".join(row)) for row in table):
        return False
    if _regularity(table)[0] < 0.9:
        is_text = rival == "|" or (rival == ";" and not re.search(r";\S", sample))
        return False if is_text else None
    if rival == "\t":
        return True
    is_prose = f"{rival} " in sample and not any(map(_NUMBER.fullmatch, table[-1]))
    return None if is_prose or len(table) == 1 else True


def _regularity(rows: Rows) -> tuple[float, int]:
    """Return the share of rows that have the usual width, if that is 2 or more, and the width."""
    width, count = usual_width(rows)
    return (count / len(rows) if width > 1 else 0.0), width


def usual_width(rows: Rows) -> tuple[int, int]:
    """Return the commonest number of cells, and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))


def used_width(rows: Rows) -> int:
    """Return the number of columns, less the empty ones at the end, which spreadsheets add."""
    width = max(map(len, rows), default=0)
    if not rows or (len(rows[0]) == width and "".join(rows[0][-1:]).strip()):
        return width
    return max((index + 1 for row in rows for index, cell in enumerate(row) if cell.strip()), default=0)


def title_rows(rows: Rows, *, needs_header: bool = False) -> int:
    """Return how many rows come before what seems to be the header, or 0 if they are no title."""
    used = used_width(rows)
    if used < 2 or (len(first := rows[0]) == used and all(map(str.strip, first)) and ":" not in first[0]):
        return 0  # a first row that fills every column is no title
    rows = [row[:used] for row in rows]
    if len(body := filled(rows)) < 3:
        return 0
    if count := _header_after_gap(rows):
        return count
    if (width := usual_width(body)[0]) < 2:
        return 0

    def is_title(row: list[str]) -> bool:  # spreadsheets pad it to the table's width
        return len(row) < width or (len(row) == width and is_blank(row[1:]))

    if _has_two_headers(rows):
        return 1
    count = next((index for index, row in enumerate(rows) if not is_title(row)), 0)
    title, table = filled(rows[:count]), filled(rows[count:])
    if not title or count > _MOST_TITLE_ROWS or len(table) < 2:
        return 0
    if sum(len(row) != width or is_title(row) for row in table[:-1]) > len(table) // 10:
        return 0  # short rows are normal in this file; the last may be a footer
    if any(_NUMBER.fullmatch(row[0]) for row in title):
        return 0
    if not _are_names(table[0][1:]):
        return count if all(len(row) == 1 for row in title) else 0
    # A first row with few cells is data like any other, unless something sets it apart.
    stands_out = needs_header or is_blank(rows[count - 1]) or _has_header(table) or len(title[0]) == 1
    return count if stands_out or (width > 2 and all(map(all, table))) else 0


def _header_after_gap(rows: Rows) -> int:
    """Return the place of a header that an empty row parts from the details of an export, or 0."""
    for count in range(2, min(len(rows), _MOST_TITLE_ROWS + 1)):
        above = filled(rows[:count])
        if above and is_blank(rows[count - 1]) and not is_blank(rows[count]):
            is_narrower = used_width(above) < used_width([rows[count]])
            has_labels = all(row[0].rstrip().endswith(":") for row in above)
            return count if (is_narrower or has_labels) and _has_header(filled(rows[count:])) else 0
    return 0


def _has_header(rows: Rows) -> bool:
    """Say whether the first row is names, of which one stands above a column of numbers."""
    if len(rows) < 2 or len(names := rows[0][: used_width(rows)]) < 2 or not _are_names(names[1:]):
        return False
    body = [row for row in rows[1:] if len(row) == len(rows[0])]
    columns = zip(names, *body, strict=False) if 2 * len(body) >= len(rows) - 1 else []
    return any(_are_names([name]) and all(map(_NUMBER.fullmatch, cells)) for name, *cells in columns)


def _has_two_headers(rows: Rows) -> bool:
    """Look for names of groups of columns, with gaps, above the columns' names, above numbers."""
    groups, names, *body = rows
    if len(groups) != len(names) or all(groups[1:]) or not (any(groups[1:]) and _are_names(names)):
        return False
    columns = zip(*(row for row in body if len(row) == len(names)), strict=True)
    return _are_names(filter(None, groups)) and any(all(map(_NUMBER.fullmatch, each)) for each in columns)


def _are_names(cells: Iterable[str]) -> bool:
    return all(cell and not _NUMBER.fullmatch(cell) for cell in cells)


def has_units(rows: Rows) -> bool:
    """Say whether the row below the header has only words such as "kg", each above a column of numbers."""
    if len(rows) < 4 or any(map(_NUMBER.fullmatch, rows[1])):
        return False
    if len(rows := filled(rows)) < 4 or len(set(map(len, rows))) > 1 or not _has_header([rows[0], *rows[2:]]):
        return False
    columns = [(unit, cells) for _, unit, *cells in zip(*rows, strict=True) if unit.strip()]
    if all(_DASHES.fullmatch(unit) for unit, _ in columns):  # beside a unit, a dash says "no unit"
        return False
    return all(
        not (_NUMBER.fullmatch(unit) or _MISSING.fullmatch(unit)) and all(map(_NUMBER.fullmatch, cells))
        for unit, cells in columns
    )


def is_total(row: list[Any]) -> bool:
    """Say whether a row is the word "Total", then sums, with gaps below the columns that have none."""
    label, *cells = [str(cell).strip() for cell in row[: used_width([list(map(str, row))])]] or [""]
    sums = list(filter(None, cells))
    return bool(_TOTAL.fullmatch(label)) and len(sums) < len(cells) and all(map(_NUMBER.fullmatch, sums))


def has_spaces(rows: Rows, without_spaces: Rows) -> bool:
    """Say whether a space after each separator is the file's style, and no part of its cells."""
    rows, without_spaces = filled(rows), filled(without_spaces)
    before, after = _regularity(rows)[0], _regularity(without_spaces)[0]
    if before < after == 1:  # quoted fields fall apart only because a space stands before their quote
        return True
    if after < 0.5 or used_width(rows[:1]) < 2:
        return False
    spaced = [all(cell.startswith(" ") for cell in row[1:] if cell) for row in rows]
    return all(spaced) or (spaced[0] and _has_header(without_spaces))
