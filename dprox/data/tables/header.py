"""The header and the dialect of a delimited text file.

DuckDB's own detection is not used: on decimal commas or one ragged line it silently skips rows or
picks another delimiter. Here a column's name is known, and the header is the first line with it.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dprox.data.tables.base import by_name, listing, tidy
from dprox.data.tables.files import open_text
from dprox.errors import InputError

DELIMITERS = ",;\t|"
TITLE_LINES = 50
SAMPLE_CHARACTERS = 2**18
MAX_LINE_BYTES = 2**21

_DECIMAL = r"[-+]?\d*{0}\d+([eE][-+]?\d+)?"
_THOUSANDS = r"[-+]?[1-9]\d{{0,2}}{0}\d{{3}}"


class Header(NamedTuple):
    names: dict[str, int]  # positions of the columns that have a name
    cells: list[str]
    titles: int  # rows above the header
    delimiter: str
    decimal_comma: bool


def read_header(path: Path, wanted: Sequence[str]) -> Header:
    """The first line that holds one of the `wanted` names, and how the rows below are written."""
    with open_text(path) as file:
        sample = file.read(SAMPLE_CHARACTERS) + file.readline(MAX_LINE_BYTES)
    if not sample.strip():
        raise InputError(f"{path} is empty.")
    lines = io.StringIO(sample, newline="").readlines()
    if max(map(len, lines)) >= MAX_LINE_BYTES:
        raise InputError(
            f"{path} has a line of over {MAX_LINE_BYTES:,} bytes. Use Parquet or .npy."
        )
    start, delimiter = _find_header(path, lines, wanted)
    cells, *rows = _parse(lines[start:], delimiter)
    titles = sum(1 for _ in _parse(lines[:start], delimiter))
    return Header(_names(path, cells), cells, titles, delimiter, _has_decimal_commas(rows))


def _find_header(path: Path, lines: list[str], wanted: Sequence[str]) -> tuple[int, str]:
    folded = {tidy(name).casefold() for name in wanted}
    widest: list[str] = []
    alone: tuple[int, str] | None = None  # the name by itself is a title, if a header follows
    for start in range(min(len(lines), TITLE_LINES)):
        splits = {mark: next(_parse(islice(lines, start, None), mark), []) for mark in DELIMITERS}
        found = [mark for mark in splits if folded & {cell.casefold() for cell in splits[mark]}]
        if found:
            mark = max(found, key=lambda mark: len(splits[mark]))
            if sum(map(bool, splits[mark])) > 1:
                return start, mark
            alone = alone or (start, mark)
        if len(widest) < 2:
            widest = max(([cell for cell in split if cell] for split in splits.values()), key=len)
    if alone:
        return alone
    raise InputError(f"{path} has no column {wanted[0]!r}. It starts with {listing(widest)}.")


def _parse(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            yield [tidy(cell) for cell in row]
    except csv.Error:  # A wrong delimiter can make one endless field. The scan reports real faults.
        return


def _names(path: Path, cells: list[str]) -> dict[str, int]:
    """Row labels (pandas, R) and separators at the line's end make columns without a name."""
    names = by_name(path, cells)
    if "" in cells[1 : max(names.values())]:
        raise InputError(f"{path}: column {cells.index('', 1) + 1} has no name in the header.")
    return names


def _has_decimal_commas(rows: list[list[str]]) -> bool:
    """Cells such as 1,234 and 1.234 could be either, so they do not count."""
    cells = [cell for row in rows[:200] for cell in row]

    def count(mark: str) -> int:
        decimal, thousands = re.compile(_DECIMAL.format(mark)), re.compile(_THOUSANDS.format(mark))
        return sum(bool(decimal.fullmatch(c) and not thousands.fullmatch(c)) for c in cells)

    commas = count(",")
    return commas > 0 and commas > count(r"\.")
