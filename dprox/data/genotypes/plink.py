"""PLINK 1 sets: calls in PREFIX.bed, variants in PREFIX.bim and samples in PREFIX.fam."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.data.files.mapped import FileSource
from dprox.data.genotypes.panels import MISSING, PackedGenotypes, variant_names
from dprox.data.genotypes.phenotypes import parse_trait, read_fields, with_table_trait
from dprox.data.genotypes.subsets import LineSubset
from dprox.data.layout import even_bounds
from dprox.data.source import Dataset, Source
from dprox.data.traits import FAM
from dprox.data.vectors import with_target
from dprox.errors import InputError

_HEADER = b"\x6c\x1b\x01"  # the last byte says that each variant's calls lie together
_LOW_BITS = np.uint32(0x01010101)  # of four bytes


def open_plink(
    prefix: str, target: str | None, labelled: bool, zero_is_missing: bool | None
) -> Dataset:
    """Counts of allele A1. If `labelled`, the target is by default the fam file's phenotype."""
    family = _columns(prefix + ".fam", 6).astype(str)
    dataset = open_variants(prefix, len(family))
    if target is not None:
        return with_table_trait(dataset, target, prefix, family[:, :2], zero_is_missing)
    if not labelled:
        return dataset
    name = f"the phenotype column of {prefix}.fam"
    trait = parse_trait(family[:, 5], name, zero_is_missing)
    if not trait.present.any():
        return dataset
    encoding = {"kind": FAM, "zero_is_missing": trait.zero_is_missing}
    return replace(with_target(dataset, trait.values, trait.present, name), encoding=encoding)


def open_variants(prefix: str, samples: int, keep_excluded: bool = False) -> Dataset:
    """The calls with their names. PLINK excludes a variant by making its position negative."""
    chromosomes, ids, positions, alleles = variants = _read_bim(prefix + ".bim")
    count, kept = len(ids), None
    if not keep_excluded and any(excluded := [position[:1] == "-" for position in positions]):
        kept = np.flatnonzero(np.logical_not(excluded))
        if not len(kept):
            raise InputError(f"{prefix}.bim excludes every variant by a negative position")
        chromosomes, ids, positions, alleles = variants[:, kept]
    calls = BedSource(os.path.abspath(prefix + ".bed"), samples, count, kept)
    names = variant_names(ids, lambda at: f"{chromosomes[at]}:{positions[at]}", alleles)
    return Dataset(PackedGenotypes(calls, calls.codes), {}, names)


class BedSource(Source):
    """The calls of a bed file, unpacked a tile at a time."""

    transposed = True
    packed = True
    dtype = np.dtype(np.int8)

    def __init__(self, path: str, samples: int, variants: int, kept: Array | None = None) -> None:
        file = FileSource(path, len(_HEADER), (variants, -(-samples // 4)), np.dtype("u1"))
        _check_file(path, len(_HEADER) + file.nbytes)
        self.path, self.codes = path, file if kept is None else LineSubset(file, kept)
        self.shape = samples, self.codes.shape[0]
        self.nbytes = samples * self.shape[1]
        self.bounds = even_bounds(self.shape[1], self.nbytes)

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Array]:
        buffer = np.empty((min(size, stop - start), self.shape[0]), self.dtype)
        for packed in self.codes.tiles(start, stop, size):
            yield _unpack(packed, buffer[: len(packed)])

    def take(self, lines: Array) -> Array:
        return _unpack(self.codes.take(lines), np.empty((len(lines), self.shape[0]), self.dtype))

    def describe(self) -> dict[str, Any]:
        return {**self.codes.describe(), "format": "PLINK bed", "stored_dtype": "2 bits"}

    def fingerprint(self) -> str:
        return self.codes.fingerprint()


def _read_bim(path: str) -> Array:
    """Rows of chromosomes, identifiers, positions and A1. The centimorgans may be left out."""
    fields = _columns(path, 5)
    if fields.shape[1] > 5:
        return fields.T[[0, 1, 3, 4]]
    for allele in fields[:, 3]:
        if allele.isdigit() and int(allele) > 4:  # alleles may be coded as 1 to 4
            raise InputError(
                f"{path} has 5 columns, so the fourth should be allele A1, but it holds {allele}"
            )
    return fields.T[:4]


def _columns(path: str, least: int) -> Array:
    fields = read_fields(path)
    if fields.shape[1] < least:
        raise InputError(f"{path} has {fields.shape[1]} columns, but PLINK's format has 6")
    return fields


def _check_file(path: str, expected: int) -> None:
    try:
        with open(path, "rb") as file:
            header, size = file.read(len(_HEADER)), file.seek(0, os.SEEK_END)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if header != _HEADER:
        raise InputError(
            f"{path} is not a PLINK bed file by variants: `plink --make-bed` makes one"
        )
    if size != expected:
        raise InputError(f"{path} has {size} bytes, but its fam and bim files call for {expected}")


def _unpack(packed: Array, calls: Array) -> Array:
    _spread(packed, calls)
    return calls


@njit(cache=True, nogil=True)
def _spread(packed: Array, calls: Array) -> None:
    whole, rest = divmod(calls.shape[1], 4)
    for variant in range(len(packed)):
        line, fours = packed[variant], calls[variant, : 4 * whole].view(np.uint32)
        for at in range(whole):
            fours[at] = _four_calls(line[at])
        for at in range(rest):
            calls[variant, 4 * whole + at] = np.int8(_four_calls(line[whole]) >> 8 * at)


@njit(cache=True, nogil=True)
def _four_calls(byte: int) -> np.uint32:
    """Two bits a call, the first sample lowest: both alleles A1, missing, one A1, none."""
    word = np.uint32(byte)
    apart = np.uint32(word | word << 6 | word << 12 | word << 18)
    low, high = np.uint32(apart & _LOW_BITS), np.uint32(apart >> 1 & _LOW_BITS)
    return np.uint32(2 * _LOW_BITS - high - low | np.uint32(low & ~high) * (MISSING & 0xFF))
