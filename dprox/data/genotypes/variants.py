"""What identifies each variant of a set, and the files that list them: bim and pvar."""

import io
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from dprox.arrays import Array
from dprox.errors import InputError

_TEXT = np.dtypes.StringDType()  # 16 bytes for a short field, and no more for a long neighbour
_PVAR_COLUMNS = ("ID", "#CHROM", "POS", "ALT", "REF")


@dataclass(frozen=True)
class Variants:
    """Rows of identifiers, chromosomes, positions, the counted alleles and the other ones."""

    fields: Array

    @classmethod
    def of(cls, *fields: Any) -> "Variants":
        return cls(np.array([np.asarray(field, _TEXT) for field in fields]))

    @classmethod
    def concatenate(cls, parts: Sequence["Variants"]) -> "Variants":
        return cls(np.hstack([part.fields for part in parts]))

    @property
    def ids(self) -> Array:
        return self.fields[0]

    def subset(self, columns: Array) -> "Variants":
        return Variants(self.fields[:, columns])

    def names(self) -> Array:
        ids, chromosomes, positions, counted, _ = self.fields
        return variant_names(
            ids.tolist(), lambda at: f"{chromosomes[at]}:{positions[at]}", counted.tolist()
        )


def variant_names(ids: Iterable[str], place: Callable[[int], str], alleles: Iterable[str]) -> Array:
    """Distinct names such as "rs3683945_A". A variant without an identifier goes by its `place`.

    The counted allele is part of the name, so a model cannot be applied to the other one.
    """
    names = [
        f"{place(at) if label in ('.', '') else label}_{allele}"
        for at, (label, allele) in enumerate(zip(ids, alleles, strict=True))
    ]
    if len(set(names)) < len(names):
        seen: Counter[str] = Counter()
        for at, name in enumerate(names):
            seen[name] += 1
            names[at] = name if seen[name] == 1 else f"{name}#{seen[name]}"
    return np.array(names, object)


def read_variants(path: str) -> Variants:
    """A pvar file without a header is laid out as a bim file, whose centimorgans may be absent."""
    try:
        with _open_text(path) as file:
            first = next((line for line in file if line.strip() and line[:2] != "##"), "")
            header = first.split()
            if first.startswith("#CHROM"):
                for name in set(_PVAR_COLUMNS).difference(header):
                    raise InputError(f"{path} has no column {name}")
                return _columns(file, [header.index(name) for name in _PVAR_COLUMNS])
            if len(header) < 5:
                raise InputError(f"{path} has {len(header)} columns, but PLINK's format has 6")
            places = [1, 0, 3, 4, 5] if len(header) > 5 else [1, 0, 2, 3, 4]
            variants = _columns([first, *file], places)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None
    for allele in variants.fields[3].tolist() if len(header) == 5 else ():
        if allele.isdigit() and int(allele) > 4:  # alleles may be coded as 1 to 4
            raise InputError(
                f"{path} has 5 columns, so the fourth should be allele A1, but it holds {allele}"
            )
    return variants


def _columns(lines: Iterable[str], places: list[int]) -> Variants:
    return Variants.of(*np.loadtxt(lines, object, None, usecols=places, ndmin=2).T)


def _open_text(path: str) -> IO[str]:
    if os.path.exists(path) or not os.path.exists(path + ".zst"):
        return open(path, encoding="utf-8-sig")
    import pyarrow

    return io.TextIOWrapper(pyarrow.input_stream(path + ".zst", "zstd"), "utf-8-sig")
