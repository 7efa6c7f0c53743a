"""PLINK sets: calls in PREFIX.bed or .pgen, variants in .bim or .pvar, samples in .fam or .psam."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.files.mapped import FileSource
from dprox.data.genotypes.panels import MISSING, PackedGenotypes
from dprox.data.genotypes.pgen import open_pgen
from dprox.data.genotypes.variants import read_variants
from dprox.data.layout import even_bounds
from dprox.data.matrices.subsets import subset
from dprox.data.samples.known import Samples
from dprox.data.samples.roles import with_trait
from dprox.data.samples.tables import split_fields
from dprox.data.source import Dataset, Source
from dprox.data.tables.finding.formats import open_text
from dprox.errors import InputError
from dprox.tiles.base import Tile
from dprox.tiles.packed import PackedTile

_HEADER = b"\x6c\x1b\x01"  # the last byte says that each variant's calls lie together
_MEMBERS = {".bed": (".bim", ".fam"), ".pgen": (".pvar", ".psam", ".pvar.zst")}
_FAM_COLUMNS = ["FID", "IID", "PAT", "MAT", "SEX", "PHENO1"]
_PEDIGREE = {"FID", "IID", "SID", "PAT", "MAT", "SEX"}


def plink_set(path: str) -> str | None:
    """The file of calls, if the path names one of a set's files or is their common prefix."""
    if "://" in path:
        return None
    for calls, others in _MEMBERS.items():
        for suffix in (calls, *others):
            if path.endswith(suffix):
                return path.removesuffix(suffix) + calls
    beside = () if os.path.exists(path) else (path + suffix for suffix in _MEMBERS)
    return next(filter(os.path.isfile, beside), None)


def open_plink(
    path: str, target: str | None, labelled: bool, zero_is_missing: bool | None
) -> Dataset:
    """If `labelled`, the target is by default the first phenotype of the fam or psam file."""
    dataset = open_set(plink_set(path) or path + ".bed")
    wanted = labelled or target is not None
    return with_trait(dataset, target, None, zero_is_missing) if wanted else dataset


def open_set(path: str, keep_excluded: bool = False) -> Dataset:
    """Counts of allele A1, or of ALT. PLINK excludes a variant by making its position negative."""
    prefix, suffix = os.path.splitext(path)
    variants_path, samples_path = (prefix + other for other in _MEMBERS[suffix][:2])
    samples = replace(_read_samples(samples_path), path=samples_path, prefix=prefix, _tables={})
    variants = read_variants(variants_path)
    shape = len(samples.stored_ids), len(variants.ids)
    if suffix == ".bed":
        matrix: Source = PackedGenotypes(BedSource(os.path.abspath(path), *shape))
    else:
        matrix = open_pgen(os.path.abspath(path), shape[0], variants)
    excluded = np.strings.startswith(variants.fields[2], "-")
    if excluded.any() and not keep_excluded:
        if not len(kept := np.flatnonzero(~excluded)):
            raise InputError(f"{variants_path} excludes every variant by a negative position")
        matrix, variants = subset(matrix, columns=kept), variants.subset(kept)
    return Dataset(matrix, {}, variants.names(), samples=samples, variants=variants, ploidy=2)


class BedSource(Source):
    """The calls of a bed file, as they are stored."""

    transposed = True
    quick_to_read = True
    dtype = np.dtype(np.float32)

    def __init__(self, path: str, samples: int, variants: int) -> None:
        self._codes = FileSource(path, len(_HEADER), (variants, -(-samples // 4)), np.dtype("u1"))
        _check_file(path, len(_HEADER) + self._codes.nbytes)
        self.shape, self.nbytes = (samples, variants), self._codes.nbytes
        self.bounds = even_bounds(variants, samples * variants)

    @property
    def tile_type(self) -> type[Tile]:
        return PackedTile

    def tiles(self, start: int, stop: int, size: int) -> Iterator[PackedTile]:
        return map(self._tile, self._codes.tiles(start, stop, size))

    def take(self, lines: Array) -> PackedTile:
        return self._tile(self._codes.take(lines))

    def describe(self) -> dict[str, Any]:
        return {**self._codes.describe(), "format": "PLINK bed", "stored_dtype": "2 bits"}

    def fingerprint(self) -> str:
        return self._codes.fingerprint()

    def _tile(self, codes: Array) -> PackedTile:
        return PackedTile(codes, self.shape[0], np.full(len(codes), MISSING))


def _read_samples(path: str) -> Samples:
    with open_text(Path(path), newline=None) as file:
        text = file.read()
    try:
        return _parse_samples(text, path.endswith(".psam"))
    except ValueError as error:
        raise InputError(f"cannot read {path}: {error}") from None


@lru_cache(maxsize=1)  # Each chromosome comes with a copy of the same file.
def _parse_samples(text: str, may_have_header: bool) -> Samples:
    """A psam file without a header is laid out as a fam file, perhaps without its phenotype."""
    lines, header = text.splitlines(), None
    while may_have_header and lines and (lines[0].startswith("#") or not lines[0].strip()):
        if (line := lines.pop(0)).upper().startswith(("#FID", "#IID")):
            header = [n.upper() if n.upper() in _PEDIGREE else n for n in line[1:].split()]
            break
    fields = split_fields(lines, None)
    if header is None and fields.shape[1] < len(_FAM_COLUMNS) - may_have_header:
        raise ValueError(f"it has no header and {fields.shape[1]} columns, but PLINK's has 6")
    if header is None and fields[0, 1] == "IID":
        raise ValueError("a psam file's header starts with #FID or #IID, and a fam file has none")
    if header is not None and ("IID" not in header or len(header) != fields.shape[1]):
        raise ValueError(f"its header {header} does not name IID among {fields.shape[1]} columns")
    names = header or _FAM_COLUMNS
    own = {name: column.astype(str) for name, column in zip(names, fields.T, strict=False)}
    ids = np.column_stack([own.pop(name) for name in ("FID", "IID") if name in own])
    if "SEX" in own:
        own["SEX"] = np.where(own["SEX"] == "0", "", own["SEX"])
    phenotype = next((name for name in own if name not in _PEDIGREE), None)
    return Samples(ids, own=own, phenotype=phenotype)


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
