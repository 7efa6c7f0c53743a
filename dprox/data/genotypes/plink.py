"""PLINK 1 sets: calls in PREFIX.bed, variants in PREFIX.bim and samples in PREFIX.fam."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import njit

from dprox.arrays import Array
from dprox.data.files.mapped import FileSource
from dprox.data.genotypes.panels import MISSING, GenotypeSource, variant_names
from dprox.data.genotypes.phenotypes import parse_trait, read_fields, with_table_trait
from dprox.data.layout import even_bounds
from dprox.data.source import Dataset, Source
from dprox.data.vectors import with_target
from dprox.errors import InputError

_HEADER = b"\x6c\x1b\x01"  # the last byte says that each variant's calls lie together
_LOW_BITS = np.uint32(0x01010101)  # of four bytes


def open_plink(prefix: str, target: str | None, labelled: bool) -> Dataset:
    """Counts of allele A1. If `labelled`, the target is by default the fam file's phenotype."""
    family, variants = _six_columns(prefix + ".fam").astype(str), _six_columns(prefix + ".bim")
    calls = BedSource(os.path.abspath(prefix + ".bed"), len(family), len(variants))
    chromosomes, ids, _, positions, alleles = variants.T[:5]
    names = variant_names(ids, lambda at: f"{chromosomes[at]}:{positions[at]}", alleles)
    dataset = Dataset(GenotypeSource(calls), {}, names)
    if target is not None:
        return with_table_trait(dataset, target, prefix, family[:, :2])
    if not labelled:
        return dataset
    name = f"the phenotype column of {prefix}.fam"
    values, present = parse_trait(family[:, 5], name)
    return with_target(dataset, values, present, name) if present.any() else dataset


class BedSource(Source):
    """The calls of a bed file, unpacked a tile at a time."""

    transposed = True
    packed = True
    dtype = np.dtype(np.int8)

    def __init__(self, path: str, samples: int, variants: int) -> None:
        self.shape, self.nbytes = (samples, variants), samples * variants
        self.bounds = even_bounds(variants, self.nbytes)
        self._bytes = FileSource(path, len(_HEADER), (variants, -(-samples // 4)), np.dtype("u1"))
        _check_file(path, len(_HEADER) + self._bytes.nbytes)

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Array]:
        buffer = np.empty((min(size, stop - start), self.shape[0]), self.dtype)
        for packed in self._bytes.tiles(start, stop, size):
            yield _unpack(packed, buffer[: len(packed)])

    def take(self, lines: Array) -> Array:
        return _unpack(self._bytes.take(lines), np.empty((len(lines), self.shape[0]), self.dtype))

    def describe(self) -> dict[str, Any]:
        return {**self._bytes.describe(), "format": "PLINK bed", "stored_dtype": "2 bits"}

    def fingerprint(self) -> str:
        return self._bytes.fingerprint()


def _six_columns(path: str) -> Array:
    fields = read_fields(path)
    if fields.shape[1] < 6:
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
