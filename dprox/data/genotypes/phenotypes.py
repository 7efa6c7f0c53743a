"""Phenotype tables, and how their rows are matched to the genotyped samples."""

import os
from collections import Counter

import numpy as np

from dprox.arrays import Array
from dprox.data.source import Dataset
from dprox.data.vectors import with_target
from dprox.errors import InputError

_MISSING = ("", ".", "na", "nan", "none", "n/a")
_ID_NAMES = ("iid", "sample_id")
_SUFFIXES = (".pheno", ".pheno.txt", ".phe")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def read_fields(path: str) -> Array:
    """The fields of a text table, as objects: in a string array each is as long as the longest."""
    delimiter = _DELIMITERS.get(os.path.splitext(path)[1].lower())
    try:
        with open(path, encoding="utf-8-sig") as file:
            lines = [line for line in file if line.strip(" ,\t\n")]
        if not lines:
            raise ValueError("it is empty")
        return np.loadtxt(lines, object, None, delimiter, ndmin=2, quotechar='"')
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {str(error).partition('; use')[0]}") from error


def parse_trait(fields: Array, name: str) -> tuple[Array, Array]:
    """The values and which are present, by PLINK's rules: -9 is missing, as is 0 among 1 and 2."""
    present = ~np.isin(np.strings.lower(fields), _MISSING)
    values, numeric = np.zeros(len(fields)), np.zeros(len(fields), bool)
    for row in np.flatnonzero(present):
        try:
            values[row], numeric[row] = float(fields[row]), True
        except ValueError:
            continue
    present &= values != -9
    if (stray := present & ~numeric).any():
        labels = np.unique(fields[stray])
        if (numeric & present).any() or any(label.lstrip("+-")[:1].isdigit() for label in labels):
            raise InputError(f"{name} has {str(fields[stray][0])!r}, which is not a number")
        return fields, present
    levels = set(values[present].tolist())
    return values, present & (values != 0) if levels in ({0, 1, 2}, {0, 2}, {0}) else present


def with_table_trait(dataset: Dataset, target: str, prefix: str, samples: Array) -> Dataset:
    """`target` is "FILE:COLUMN", or a column of the table that is named like the genotypes.

    `samples` has a row of identifiers for each sample: its own, after its family's if any.
    """
    path, column = _locate(target, prefix)
    header, rows = _split_header(np.strings.strip(read_fields(path).astype(str)), samples)
    ids = _id_columns(header, rows, samples)
    traits = [at for at in range(rows.shape[1]) if at not in ids]
    names = [header[at] if header else str(number) for number, at in enumerate(traits, 1)]
    at = traits[_position(column, names, path)]
    if ids:
        fields = _in_sample_order(rows[:, at], rows[:, ids], samples, path)
    else:
        fields = rows[:, at]
        _refuse_other_ids(np.delete(rows, at, axis=1), samples, path)
    name = f"column {column!r} of {path}"
    return with_target(dataset, *parse_trait(fields, name), name)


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
        "the header, split by commas (.csv), tabs (.tsv) or white space (other files)"
    )


def _split_header(fields: Array, samples: Array) -> tuple[list[str], Array]:
    """A first line is a header if it names the identifiers, or has words and is no sample's."""
    first = [field.lstrip("#") for field in fields[0].tolist()]
    named = any(field.lower() in _ID_NAMES for field in first)
    words = _is_word(first[-1])
    listed = np.isin(fields, samples[:, -1])
    spare = not listed[0].any() and (listed.any() or len(fields) == len(samples) + 1)
    return (first, fields[1:]) if named or (words and spare) else ([], fields)


def _id_columns(header: list[str], rows: Array, samples: Array) -> list[int]:
    """The sample's column, after the family's if there is one; none if only the order tells."""
    names = [name.lower() for name in header]
    own = [at for at, name in enumerate(names) if name in _ID_NAMES]
    order = [at for at in (1, 0, *range(2, rows.shape[1])) if at < rows.shape[1]]
    own = (own or [at for at in order if _are_ids(rows[:, at], samples[:, -1])])[:1]
    if own and "fid" in names:
        return [names.index("fid"), *own]
    return [0, 1] if own == [1] and not header else own


def _refuse_other_ids(rows: Array, samples: Array, path: str) -> None:
    """A table with identifiers of its own cannot be trusted to follow the samples' order."""
    for fields in rows.T:
        if len(set(fields)) == len(fields) and all(map(_is_word, fields)):
            raise _strangers(path, samples[0, -1])


def _is_word(field: str) -> bool:
    return field[:1].isalpha() and field.lower() not in _MISSING


def _strangers(path: str, example: str) -> InputError:
    return InputError(f"{path} lists none of the samples, such as {str(example)!r}")


def _are_ids(fields: Array, samples: Array) -> bool:
    """Whether the column names most samples, or most of it does; a trait of 1s and 2s does not."""
    return 2 * len(np.intersect1d(fields, samples)) > min(len(fields), len(np.unique(samples)))


def _in_sample_order(fields: Array, ids: Array, samples: Array, path: str) -> Array:
    shared = min(ids.shape[1], samples.shape[1])
    keys, wanted = (list(map(" ".join, table[:, -shared:].tolist())) for table in (ids, samples))
    for listed, place in ((keys, path), (wanted, "the genotypes")):
        if repeated := [key for key, count in Counter(listed).items() if count > 1]:
            raise InputError(f"sample {repeated[0]!r} occurs more than once in {place}")
    by_key = dict(zip(keys, fields.tolist(), strict=True))
    if by_key.keys().isdisjoint(wanted):
        raise _strangers(path, wanted[0])
    return np.array([by_key.get(key, "") for key in wanted])
