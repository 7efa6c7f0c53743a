"""The header and the dialect of a delimited text file.

DuckDB's own detection is not used: on decimal commas or one ragged line it silently skips rows or
picks another delimiter. Here a column's name is known, and the header is the first line with it.
"""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from dprox.data.remote.files import File
from dprox.data.tables.finding.formats import open_text
from dprox.data.tables.readers.notation import PLAIN_NUMBER, Notation
from dprox.data.text import MISSING_WORDS, tidy
from dprox.errors import InputError
from dprox.messages import listing

DELIMITERS = ",;\t|"
TITLE_LINES = 50
SAMPLE_CHARACTERS = 2**18
MAX_LINE_BYTES = 2**21
SAMPLE_ROWS = 200

# At the end of a cell, the backslash is more likely part of a path.
_ESCAPED_QUOTE = re.compile(rf'\\"[^{DELIMITERS}\r\n]')


class Header(NamedTuple):
    cells: list[str]
    titles: int  # rows above the header
    delimiter: str
    quoted: bool  # whether the names are in quotes
    notation: Notation


def read_header(
    path: File, wanted: Sequence[str], folders: Collection[str], expects_comma: bool
) -> Header:
    """The first line that holds one of the `wanted` names, and how the rows below are written.

    If they are all among the keys of the partition `folders`, the first line will do.
    """
    with open_text(path) as file:
        sample = file.read(SAMPLE_CHARACTERS) + file.readline(MAX_LINE_BYTES)
    if not sample.strip():
        raise InputError(f"{path} is empty.")
    lines = io.StringIO(sample, newline="").readlines()
    if max(map(len, lines)) >= MAX_LINE_BYTES:
        raise InputError(
            f"{path} has a line of over {MAX_LINE_BYTES:,} bytes. Use Parquet or .npy."
        )
    lines = [double_quotes(line) if _ESCAPED_QUOTE.search(line) else line for line in lines]
    names, keys = ({tidy(name).casefold() for name in group} for group in (wanted, folders))
    start, delimiter = _find_header(path, lines, wanted, names, names <= keys)
    cells, *rows = islice(_parse(lines[start:], delimiter), SAMPLE_ROWS + 1)
    above = list(_parse(lines[:start], delimiter))
    if _is_data(cells, above, rows, names):
        if not wanted:
            raise InputError(f"{path} has no header. Add a line of names.")
        raise _no_column(path, wanted[0], next(filter(any, [*above, cells])), among_data=True)
    # Row labels (pandas, R) and separators at the line's end make columns without a name.
    if "" in cells[1 : max(at for at, cell in enumerate(cells) if cell)]:
        raise InputError(f"{path}: column {cells.index('', 1) + 1} has no name in the header.")
    quoted = lines[start].count('"') >= 2 * sum(map(bool, cells))
    notation = Notation.of(
        [cell for row in rows for cell in row], expects_comma and delimiter != ","
    )
    return Header(cells, len(above), delimiter, quoted, notation)


def _find_header(
    path: File, lines: list[str], wanted: Sequence[str], folded: set[str], any_line: bool
) -> tuple[int, str]:
    widest: list[str] = []
    alone: tuple[int, str] | None = None  # the name by itself is a title, if a header follows
    for start in range(min(len(lines), TITLE_LINES)):
        splits = {
            delimiter: next(_parse(islice(lines, start, None), delimiter), [])
            for delimiter in DELIMITERS
        }
        found = [
            delimiter
            for delimiter in splits
            if folded & {cell.casefold() for cell in splits[delimiter]}
        ]
        if any_line and any(splits[","]):
            return start, max(found or splits, key=lambda delimiter: len(splits[delimiter]))
        if found:
            delimiter = max(found, key=lambda delimiter: len(splits[delimiter]))
            if sum(map(bool, splits[delimiter])) > 1:
                return start, delimiter
            alone = alone or (start, delimiter)
        if len(widest) < 2:
            widest = max(widest, *(list(filter(None, split)) for split in splits.values()), key=len)
    if alone:
        return alone
    raise _no_column(path, wanted[0] if wanted else "", widest)


def _no_column(path: File, name: str, first: list[str], among_data: bool = False) -> InputError:
    message = f"{path} has no column {name!r}. It starts with {listing(first)}."
    if len(first) == 1 and name in first[0].replace('"', "").split():
        return InputError(f"{message} Separate columns by commas, semicolons or tabs, not spaces.")
    if any(map(_is_number, first)) or (among_data and not name.isdigit()):
        return InputError(f"{message} It seems to have no header: add a line of column names.")
    return InputError(message + (" Give a name, not a position." if name.isdigit() else ""))


def double_quotes(text: str) -> str:
    """Spark's backslash before a quote, replaced by the second quote of RFC 4180."""
    return re.sub(r'\\[\\"]', lambda pair: pair[0].replace('\\"', '""'), text)


def _parse(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            yield [tidy(cell) for cell in row]
    except csv.Error:  # A wrong delimiter can make one endless field. The scan reports real faults.
        return


def _is_number(cell: str) -> bool:
    return bool(PLAIN_NUMBER.fullmatch(cell.replace(",", ".")))


def _is_data(
    cells: list[str], above: list[list[str]], below: list[list[str]], wanted: set[str]
) -> bool:
    """Whether a line holds a wanted name only as a value, as in a file without a header.

    Names may be numbers too: pandas' 0, 1, 2, or years and wavelengths.
    """
    numbers = [float(cell.replace(",", ".")) for cell in cells if _is_number(cell)]
    rows = [row for row in below if len(row) == len(cells) and row != cells]
    columns = [(name, [row[at] for row in rows]) for at, name in enumerate(cells) if name]
    for name, values in columns:
        is_word = not _is_number(name) and name.lower() not in MISSING_WORDS
        if is_word and 2 * sum(map(_is_number, values)) > len(values):
            return False
    recurring = sum(name in values for name, values in columns)
    if not numbers:
        return recurring > max(1, len(columns) / 2)
    if any(len(row) == len(cells) and sum(map(bool, row)) > 1 for row in above):
        return True
    positions = [str(position) for position in range(len(numbers) + 1)]
    if list(filter(_is_number, cells)) in (positions[:-1], positions[1:]) and len(numbers) > 1:
        return False
    if recurring:
        return True
    in_order = sorted(set(numbers)) in (numbers, numbers[::-1])
    # A small whole number is more likely meant as a position than as a year or a wavelength.
    position = any(name.isdigit() and int(name) <= len(cells) for name in wanted)
    return position or (not in_order and all(map(_is_number, wanted)))
