"""Tables with a row for each sample, and PLINK's rules for their values."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.data.samples.identifiers import (
    ID_NAMES,
    MISSING_FIELDS,
    id_columns,
    number,
    refuse_other_ids,
    row_of_each,
    without_row_numbers,
)
from dprox.data.tables.finding.formats import kind_of, open_text, suffix_of
from dprox.data.text import find_name
from dprox.errors import InputError
from dprox.messages import listing

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_LIKE_A_NUMBER = re.compile(r"\W*\d")  # as 1,5 and (0.2) are, which must not become levels
_WIDE = 50  # columns; of a wider table only those in use are held
_CHECKED_FIELDS = 1 << 22  # at a time
_SPLITTING = "split by commas (.csv), tabs (.tsv) or white space (other files)"


def read_fields(path: str, columns: list[int] | None = None) -> Array:
    """The fields of a text table, as objects: in a string array each is as long as the longest."""
    with _lines_of(path) as (lines, delimiter):
        return split_fields(lines, delimiter, usecols=columns)


def split_fields(
    lines: Iterable[str], delimiter: str | None, dtype: Any = object, **more: Any
) -> Array:
    """Raises `ValueError` with the cause."""
    filled = (line for line in lines if line.strip(" ,\t\n"))
    if (first := next(filled, None)) is None:
        raise ValueError("it is empty")
    try:
        lines = chain([first], filled)
        return np.loadtxt(lines, dtype, None, delimiter, ndmin=2, quotechar='"', **more)
    except UnicodeError:
        raise
    except ValueError as error:
        raise ValueError(str(error).partition("; use")[0]) from None


@contextmanager
def _lines_of(path: str) -> Iterator[tuple[Iterator[str], str | None]]:
    """With their delimiter."""
    if (kind := kind_of(Path(path))) in ("parquet", "npy"):
        raise InputError(f"{path} is a {kind} file, but this is read from text, such as CSV")
    try:
        with open_text(Path(path), newline=None) as file:
            yield file, _DELIMITERS.get(suffix_of(Path(path)))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"cannot read {path}: {error}. Fields are {_SPLITTING}") from error


def has_value(fields: Array) -> Array:
    return ~np.isin(np.strings.lower(fields), MISSING_FIELDS)


class Trait(NamedTuple):
    values: Array
    present: Array
    zero_is_missing: bool


def parse_trait(fields: Array, name: str, zero_is_missing: bool | None) -> Trait:
    """By PLINK's rules -9 is missing, as is 0 in a trait of controls (1) and cases (2).

    The values tell whether it is such a trait, unless a model says so with `zero_is_missing`.
    """
    values, present, numeric = _numbers(fields)
    present &= values != -9
    if (stray := present & ~numeric).any():
        labels = np.unique(fields[stray])
        if (numeric & present).any() or any(map(_LIKE_A_NUMBER.match, labels.tolist())):
            raise InputError(f"{name} has {str(fields[stray][0])!r}, which is not a number")
        return Trait(fields, present, False)
    levels = set(values[present].tolist())
    if zero_is_missing is None or not levels <= {0, 1, 2}:
        zero_is_missing = levels <= {0, 1, 2} and levels not in ({0, 1}, {1})
    return Trait(values, present & (values != 0) if zero_is_missing else present, zero_is_missing)


def _numbers(fields: Array) -> tuple[Array, Array, Array]:
    """The fields' values, which of them are present, and which are numbers."""
    texts = fields.tolist()
    with suppress(ValueError):  # A column of nothing but numbers is read at once.
        values = np.array(list(map(float, texts)))
        if np.isfinite(values).all() and "_" not in "".join(texts):
            return values, np.ones(len(texts), bool), np.ones(len(texts), bool)
    present = has_value(fields)
    values, numeric = np.zeros(len(fields)), np.zeros(len(fields), bool)
    for row in np.flatnonzero(present).tolist():
        if (value := number(texts[row])) is not None:
            values[row], numeric[row] = value, True
    return values, present, numeric


class SampleTable:
    """A text table that is matched to the samples by their identifiers, or else by their order.

    `samples` has a row of identifiers for each sample: its own, after its family's if any.
    """

    def __init__(self, path: str, samples: Array) -> None:
        header = _header_if_wide(path)
        held = [at for at, name in enumerate(header) if name.lower() in (*ID_NAMES, "fid")]
        own, rows = _split_header(_text(read_fields(path, held or None)), samples)
        own, rows = without_row_numbers(own, rows, samples)
        if not len(rows):
            raise InputError(f"{path} has a header, but no rows")
        ids, header, held = (
            id_columns(own, rows, samples),
            header or own,
            held or [*range(rows.shape[1])],
        )
        self.path, self.has_header, self.has_ids = path, bool(header), bool(ids)
        self._header, self._rows, self._samples = header, rows, samples
        self._columns = dict(zip(held, rows.T, strict=True))
        self._traits = sorted({*range(len(header) or len(held))} - {held[at] for at in ids})
        self.names = [header[at] if header else str(n) for n, at in enumerate(self._traits, 1)]
        self._order = row_of_each(rows[:, ids], samples, path) if ids else None

    def load(self, wanted: list[str]) -> list[int]:
        """The places of these columns. One read fetches those that are not held yet."""
        places = []
        for column in wanted:
            if (name := find_name(column, self.names)) is None:
                raise InputError(
                    f"{self.path} has no single column {column!r}; its traits are "
                    f"{listing(self.names, _WIDE)}. Its first line should be the header, "
                    f"{_SPLITTING}"
                )
            places.append(self._traits[self.names.index(name)])
        if absent := [at for at in places if at not in self._columns]:
            self._columns |= zip(absent, _text(read_fields(self.path, absent)[1:]).T, strict=True)
        return places

    def column(self, wanted: str) -> Array:
        """The field of each sample, which is empty if the table does not list it."""
        [at], rows = self.load([wanted]), self._rows
        if self._order is not None:
            return np.append(self._columns[at], "")[self._order]
        # Without a header, the first of several columns may be the identifiers though it is chosen.
        suspect_first = not self.has_header and len(self._traits) > 1
        others = [other for other in self._traits if other != at or (suspect_first and at == 0)]
        refuse_other_ids(self._header, rows, others, self._samples, self.path)
        if len(rows) != (count := len(self._samples)):
            raise InputError(
                f"column {wanted!r} of {self.path} has {len(rows)} values for {count} samples"
            )
        return rows[:, at]


def _text(fields: Array) -> Array:
    return np.strings.strip(fields.astype(str))


def first_line(path: str) -> list[str]:
    with _lines_of(path) as (lines, delimiter):
        return [name.strip().lstrip("#") for name in split_fields(lines, delimiter, max_rows=1)[0]]


def _header_if_wide(path: str) -> list[str]:
    """If it also names the identifiers. Every line is then checked to have as many fields."""
    header = first_line(path)
    if len(header) <= _WIDE or not any(name.lower() in ID_NAMES for name in header):
        return []
    with _lines_of(path) as (lines, delimiter):
        first = (delimiter or " ").join("x" * len(header))
        while batch := list(islice(lines, _CHECKED_FIELDS // len(header) + 1)):
            try:
                split_fields([first, *batch], delimiter, "U1")
            except ValueError:
                raise ValueError(f"not every line has the header's {len(header)} fields") from None
    return header


def _split_header(fields: Array, samples: Array) -> tuple[list[str], Array]:
    """A first line is a header if it names the identifiers, or has words and is no sample's."""
    first = [field.lstrip("#") for field in fields[0].tolist()]
    if any(field.lower() in ID_NAMES for field in first):
        return first, fields[1:]
    listed = np.isin(fields, samples[:, -1])
    over_numbers = len(fields) not in (1, len(samples)) and number(fields[1, -1]) is not None
    one_more = len(fields) == len(samples) + 1
    spare = not listed[0].any() and (listed.any() or over_numbers or one_more)
    return (first, fields[1:]) if _is_word(first[-1]) and spare else ([], fields)


def _is_word(field: str) -> bool:
    return field[:1].isalpha() and field.lower() not in MISSING_FIELDS
