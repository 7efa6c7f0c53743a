"""Which sample each row of a phenotype table belongs to.

`samples` has a row of identifiers for each sample: its own, after its family's if there is one.
"""

import re
from collections import Counter

import numpy as np

from dprox.arrays import Array
from dprox.data.text import MISSING_WORDS
from dprox.errors import InputError

MISSING_FIELDS = (*MISSING_WORDS, ".", "none")  # PLINK has two more
ID_NAMES = ("iid", "sample_id")
_OTHER_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?[efi]?id|(sample|subject|participant|patient|individual)(id|[\W_]?name)?)"
    r"|.*[a-z]I[Dd]"
)
_ROW_LABEL_NAMES = ("", "Unnamed: 0", "index")  # as R and pandas call them


def without_row_numbers(header: list[str], rows: Array, samples: Array) -> tuple[list[str], Array]:
    """pandas and R write a first column that counts the rows from 0 or 1."""
    if len(header) < 2 or header[0] not in _ROW_LABEL_NAMES:
        return header, rows
    labels = rows[:, 0].tolist()
    if set(labels) == set(samples[:, -1]) or labels not in _row_numbers(len(rows)):
        return header, rows
    return header[1:], rows[:, 1:]


def id_columns(header: list[str], rows: Array, samples: Array) -> list[int]:
    """The sample's column, after the family's if there is one; none if only the order tells."""
    names = [name.lower() for name in header]
    own = [at for at, name in enumerate(names) if name in ID_NAMES]
    order = [at for at in (1, 0, *range(2, rows.shape[1])) if at < rows.shape[1]]
    if header and not own:
        order = _candidates(header, rows, samples, order)
    own = (own or [at for at in order if _are_ids(rows[:, at], samples[:, -1])])[:1]
    if own and "fid" in names and names[own[0]] != "fid":
        return [names.index("fid"), *own]
    return [0, 1] if own == [1] and not header else own


def refuse_other_ids(
    header: list[str], rows: Array, columns: list[int], samples: Array, path: str
) -> None:
    """A table with identifiers of its own cannot be trusted to follow the samples' order."""
    named = [at for at in columns if header and _OTHER_ID_NAME.fullmatch(header[at])]
    for at in named or columns:
        if named or _tells_rows_apart(rows[:, at]):
            found = len(np.intersect1d(_as_spelled(rows[:, at], samples[:, -1]), samples[:, -1]))
            raise InputError(
                f"{path} lists {f'only {found}' if found else 'none'} of the samples, such as "
                f"{str(samples[0, -1])!r}: column {header[at] if header else at + 1!r} seems to "
                f"identify its rows, as {str(rows[0, at])!r}. Put the samples' identifiers in a "
                "column named IID"
            )


def row_of_each(ids: Array, samples: Array, path: str, distinct: bool = True) -> Array:
    """For each sample, the row of `ids` that names it, or -1. If `distinct`, none may repeat."""
    shared = range(-min(ids.shape[1], samples.shape[1]), 0)
    spelled = np.column_stack([_as_spelled(ids[:, at], samples[:, at]) for at in shared])
    keys, wanted = keys_of(spelled), keys_of(samples[:, shared])
    for listed, place in ((keys, path), (wanted, "the data")) if distinct else ():
        if len(set(listed)) < len(listed):
            repeated = next(key for key, count in Counter(listed).items() if count > 1)
            raise InputError(f"sample {repeated!r} occurs more than once in {place}")
    by_key = {key: row for row, key in enumerate(keys)}
    _refuse_lost_zeros(by_key.keys() - wanted, [key for key in wanted if key not in by_key], path)
    if by_key.keys().isdisjoint(wanted):
        rule = ": both the family and the sample must match" if len(shared) > 1 else ""
        raise InputError(f"{path} lists none of the samples, such as {wanted[0]!r}{rule}")
    return np.array([by_key.get(key, -1) for key in wanted])


def keys_of(ids: Array) -> list[str]:
    return list(map(" ".join, zip(*ids.T.tolist(), strict=True)))


def _row_numbers(count: int) -> list[list[str]]:
    """As pandas counts rows, and as R does."""
    return [list(map(str, range(first, first + count))) for first in (0, 1)]


def _candidates(header: list[str], rows: Array, samples: Array, order: list[int]) -> list[int]:
    """The columns that may hold the identifiers, the likeliest first.

    Ranks and the row numbers of a sorted table match samples that are numbered 1, 2, 3 by chance.
    """
    family = [at for at in order if header[at].lower() == "fid"]
    named = [at for at in order if _OTHER_ID_NAME.fullmatch(header[at]) and at not in family]
    from_zero, from_one = map(set, _row_numbers(len(rows)))

    def may_match_by_chance(at: int) -> bool:
        values = set(rows[:, at].tolist())
        if named:
            return values in (from_zero, from_one)
        return header[at] in _ROW_LABEL_NAMES and values == from_zero != set(samples[:, -1])

    others = [at for at in order if at not in named + family and not may_match_by_chance(at)]
    return named + others + ([] if named else family)


def _as_spelled(fields: Array, known: Array) -> Array:
    """pandas writes 1001 as 1001.0 if the column once had a gap."""
    if not (shortened := np.strings.endswith(fields, ".0")).any():
        return fields
    shortened &= ~np.isin(fields, known)
    return np.where(shortened, np.strings.rpartition(fields, ".")[0], fields)


def _are_ids(fields: Array, samples: Array) -> bool:
    """Whether the column names most samples, or most of it does; a trait of 1s and 2s does not."""
    common = np.intersect1d(_as_spelled(fields, samples), samples)
    return 2 * len(common) > min(len(fields), len(np.unique(samples)))


def _tells_rows_apart(fields: Array) -> bool:
    """Whether the column holds text that mostly differs, or whole numbers that hardly repeat."""
    present = fields[~np.isin(np.strings.lower(fields), MISSING_FIELDS)].tolist()
    distinct = set(present)
    if len(distinct) < 2:
        return False
    values = list(map(number, distinct))
    if all(value is not None and value.is_integer() for value in values):
        return len(distinct) >= 0.9 * len(fields) - 1 and 2 * len(distinct) > len(fields)
    return 2 * values.count(None) > len(fields)


def _refuse_lost_zeros(strangers: set[str], unlisted: list[str], path: str) -> None:
    """A spreadsheet saves 0042 as 42, and such samples would be left out as having no value."""

    def unpadded(key: str) -> str:
        return re.sub(r"(?<!\S)0+(?=\d+(?!\S))", "", key)

    written = {unpadded(key): key for key in strangers} if unlisted else {}
    for key in unlisted:
        if unpadded(key) in written:
            raise InputError(
                f"{path} lists {written[unpadded(key)]!r} but not the sample {key!r}: "
                "write the identifiers with the same leading zeros"
            )


def number(field: str) -> float | None:
    """The field's value, if it is a number. Python alone would read 18_24 as 1824."""
    try:
        return None if "_" in field else float(field)
    except ValueError:
        return None
