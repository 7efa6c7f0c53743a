"""Tables with a row for each sample, and PLINK's rules for their values."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.data.samples.identifiers import (
    ID_NAMES,
    MISSING_WORDS,
    id_columns,
    number,
    refuse_other_ids,
    row_of_each,
    without_row_numbers,
)
from dprox.data.tables.formats import kind_of, open_text, suffix_of
from dprox.errors import InputError

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SPLITTING = "split by commas (.csv), tabs (.tsv) or white space (other files)"


def read_fields(path: str) -> Array:
    """The fields of a text table, as objects: in a string array each is as long as the longest."""
    if (kind := kind_of(Path(path))) in ("parquet", "npy"):
        raise InputError(f"{path} is a {kind} file, but phenotypes are read from text, such as CSV")
    with open_text(Path(path), newline=None) as file:
        lines = list(file)
    try:
        return split_fields(lines, _DELIMITERS.get(suffix_of(Path(path))))
    except ValueError as error:
        raise InputError(f"cannot read {path}: {error}. Fields are {_SPLITTING}") from error


def split_fields(lines: list[str], delimiter: str | None) -> Array:
    """Raises `ValueError` with the cause."""
    if not (lines := [line for line in lines if line.strip(" ,\t\n")]):
        raise ValueError("it is empty")
    try:
        return np.loadtxt(lines, object, None, delimiter, ndmin=2, quotechar='"')
    except ValueError as error:
        raise ValueError(str(error).partition("; use")[0]) from None


def has_value(fields: Array) -> Array:
    return ~np.isin(np.strings.lower(fields), MISSING_WORDS)


def named(wanted: str, names: list[str]) -> str | None:
    """The one name that is spelled so, or else so but for its case."""
    for spell in (str, str.casefold):
        if len(found := [name for name in names if spell(name) == spell(wanted)]) == 1:
            return found[0]
    return None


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
        if (numeric & present).any() or any(label.lstrip("+-")[:1].isdigit() for label in labels):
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
        header, rows = _split_header(np.strings.strip(read_fields(path).astype(str)), samples)
        header, rows = without_row_numbers(header, rows, samples)
        if not len(rows):
            raise InputError(f"{path} has a header, but no rows")
        ids = id_columns(header, rows, samples)
        self.path, self.has_header, self.has_ids = path, bool(header), bool(ids)
        self._header, self._rows, self._samples = header, rows, samples
        self._traits = [at for at in range(rows.shape[1]) if at not in ids]
        self.names = [header[at] if header else str(n) for n, at in enumerate(self._traits, 1)]
        self._order = row_of_each(rows[:, ids], samples, path) if ids else None

    def column(self, wanted: str) -> Array:
        """The field of each sample, which is empty if the table does not list it."""
        if (name := named(wanted, self.names)) is None:
            raise InputError(
                f"{self.path} has no single column {wanted!r}; its traits are {self.names}. "
                f"Its first line should be the header, {_SPLITTING}"
            )
        at, rows = self._traits[self.names.index(name)], self._rows
        if self._order is not None:
            return np.append(rows[:, at], "")[self._order]
        # Without a header, the first of several columns may be the identifiers though it is chosen.
        suspect_first = not self.has_header and len(self._traits) > 1
        others = [other for other in self._traits if other != at or (suspect_first and at == 0)]
        refuse_other_ids(self._header, rows, others, self._samples, self.path)
        if len(rows) != (count := len(self._samples)):
            raise InputError(
                f"column {wanted!r} of {self.path} has {len(rows)} values for {count} samples"
            )
        return rows[:, at]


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
    return field[:1].isalpha() and field.lower() not in MISSING_WORDS
