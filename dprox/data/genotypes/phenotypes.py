"""Phenotype tables, and PLINK's rules for their values."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.data.genotypes.samples import (
    ID_NAMES,
    MISSING_WORDS,
    id_columns,
    in_sample_order,
    number,
    refuse_other_ids,
    without_row_numbers,
)
from dprox.data.source import Dataset
from dprox.data.tables.formats import kind_of, open_text, suffix_of
from dprox.data.traits import with_trait_name
from dprox.data.vectors import with_target
from dprox.errors import InputError

_SUFFIXES = (".pheno", ".pheno.txt", ".phe")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SPLITTING = "split by commas (.csv), tabs (.tsv) or white space (other files)"


def read_fields(path: str) -> Array:
    """The fields of a text table, as objects: in a string array each is as long as the longest."""
    if (kind := kind_of(Path(path))) in ("parquet", "npy"):
        raise InputError(f"{path} is a {kind} file, but phenotypes are read from text, such as CSV")
    with open_text(Path(path), newline=None) as file:
        lines = [line for line in file if line.strip(" ,\t\n")]
    if not lines:
        raise InputError(f"cannot read {path}: it is empty")
    delimiter = _DELIMITERS.get(suffix_of(Path(path)))
    try:
        return np.loadtxt(lines, object, None, delimiter, ndmin=2, quotechar='"')
    except ValueError as error:
        cause = str(error).partition("; use")[0]
        raise InputError(f"cannot read {path}: {cause}. Fields are {_SPLITTING}") from error


class Trait(NamedTuple):
    values: Array
    present: Array
    zero_is_missing: bool


def parse_trait(fields: Array, name: str, zero_is_missing: bool | None) -> Trait:
    """By PLINK's rules -9 is missing, as is 0 in a trait of controls (1) and cases (2).

    The values tell whether it is such a trait, unless a model says so with `zero_is_missing`.
    """
    present = ~np.isin(np.strings.lower(fields), MISSING_WORDS)
    values, numeric = np.zeros(len(fields)), np.zeros(len(fields), bool)
    for row in np.flatnonzero(present):
        if (value := number(fields[row])) is not None:
            values[row], numeric[row] = value, True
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


def with_table_trait(
    dataset: Dataset, target: str, prefix: str, samples: Array, zero_is_missing: bool | None
) -> Dataset:
    """`target` is "FILE:COLUMN", or a column of the table that is named like the genotypes.

    `samples` has a row of identifiers for each sample: its own, after its family's if any.
    """
    path, column = _locate(target, prefix)
    header, rows = _split_header(np.strings.strip(read_fields(path).astype(str)), samples)
    header, rows = without_row_numbers(header, rows, samples)
    if not len(rows):
        raise InputError(f"{path} has a header, but no rows")
    ids = id_columns(header, rows, samples)
    traits = [at for at in range(rows.shape[1]) if at not in ids]
    names = [header[at] if header else str(place) for place, at in enumerate(traits, 1)]
    at = traits[_position(column, names, path)]
    if ids:
        fields = in_sample_order(rows[:, at], rows[:, ids], samples, path)
    else:
        # Without a header, the first of several columns may be the identifiers though it is chosen.
        suspect_first = not header and len(traits) > 1
        others = [other for other in traits if other != at or (suspect_first and at == 0)]
        refuse_other_ids(header, rows, others, samples, path)
        fields = rows[:, at]
    name = f"column {column!r} of {path}"
    trait = parse_trait(fields, name, zero_is_missing)
    dataset = with_target(dataset, trait.values, trait.present, name)
    # Other samples can be looked up in this table only if it has identifiers, and in another
    # table only if the column has a name.
    lookups = None if column == target else [target] * bool(ids) + [column] * bool(header)
    return with_trait_name(dataset, column, lookups, zero_is_missing=trait.zero_is_missing)


def _locate(target: str, prefix: str) -> tuple[str, str]:
    path, _, column = target.rpartition(":")
    if path and os.path.isfile(path):
        return path, column
    for suffix in _SUFFIXES:
        if os.path.isfile(prefix + suffix):
            return prefix + suffix, target
    raise InputError(
        f"there is no phenotype table {path or prefix + _SUFFIXES[0]} to take {column!r} from: "
        "give the target as FILE:COLUMN"
    )


def _position(column: str, names: list[str], path: str) -> int:
    for spell in (str, str.casefold):
        found = [at for at, name in enumerate(names) if spell(name) == spell(column)]
        if len(found) == 1:
            return found[0]
    raise InputError(
        f"{path} has no single column {column!r}; its traits are {names}. Its first line should be "
        f"the header, {_SPLITTING}"
    )


def _split_header(fields: Array, samples: Array) -> tuple[list[str], Array]:
    """A first line is a header if it names the identifiers, or has words and is no sample's."""
    first = [field.lstrip("#") for field in fields[0].tolist()]
    named = any(field.lower() in ID_NAMES for field in first)
    words = _is_word(first[-1])
    listed = np.isin(fields, samples[:, -1])
    over_numbers = len(fields) not in (1, len(samples)) and number(fields[1, -1]) is not None
    one_more = len(fields) == len(samples) + 1
    spare = not listed[0].any() and (listed.any() or over_numbers or one_more)
    return (first, fields[1:]) if named or (words and spare) else ([], fields)


def _is_word(field: str) -> bool:
    return field[:1].isalpha() and field.lower() not in MISSING_WORDS
