"""PLINK 2's pgen files, which pgenlib decodes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, BinaryIO

import numpy as np

from dprox.arrays import Array
from dprox.data.genotypes.variants import Variants
from dprox.data.layout import digest, even_bounds, spans
from dprox.data.source import Source
from dprox.errors import InputError
from dprox.extras import import_extra

_MAGIC = b"\x6c\x1b"
_CALLS_ALONE, _INDEXED = (0x01, 0x02), (0x10, 0x11)  # storage modes, in the third byte
_INDEX_BLOCK = 1 << 16  # variants
_DOSAGE_BITS = 0x60  # of a variant's record type


def open_pgen(path: str, samples: int, variants: Variants) -> Source:
    """Counts of the alleles other than REF, as int8; or as float32 if any variant has dosages."""
    import_extra("pgenlib")
    try:
        with open(path, "rb") as file:
            dosages = _has_dosages(file)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    alleles = np.strings.count(variants.fields[3], ",") + 2
    source = PgenSource(path, samples, alleles, np.dtype(np.float32 if dosages else np.int8))
    source.take(np.arange(1))  # pgenlib checks the numbers of samples and variants
    return source


class PgenSource(Source):
    """A missing call is negative. `alleles` has each variant's number of them."""

    transposed = True
    packed = True

    def __init__(self, path: str, samples: int, alleles: Array, dtype: np.dtype[Any]) -> None:
        self._path, self._stored_samples, self.dtype = path, samples, dtype
        self._kept: Array | None = None
        self._alleles = alleles.astype(np.uint8) if (alleles > 2).any() else None
        self.shape = samples, len(alleles)
        self.nbytes = samples * len(alleles) * dtype.itemsize
        self.bounds = even_bounds(len(alleles), self.nbytes)

    def subset(self, rows: Array | None = None, columns: Array | None = None) -> Source:
        """pgenlib drops samples before it unpacks them, but cannot reorder them."""
        if rows is None or (np.diff(rows) < 0).any():
            return super().subset(rows, columns)
        fewer = copy(self)
        fewer._kept = (rows if self._kept is None else self._kept[rows]).astype(np.uint32)
        fewer.shape = len(rows), self.shape[1]
        fewer.nbytes = len(rows) * self.shape[1] * self.dtype.itemsize
        return fewer.subset(None, columns)

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Array]:
        buffer = np.empty((min(size, stop - start), self.shape[0]), self.dtype)
        with self._reader() as reader:
            for first, last in spans(start, stop, size):
                yield self._read(reader, np.arange(first, last), buffer[: last - first])

    def take(self, lines: Array) -> Array:
        out = np.empty((len(lines), self.shape[0]), self.dtype)
        with self._reader() as reader:
            return self._read(reader, lines, out) if len(lines) else out

    def describe(self) -> dict[str, Any]:
        return {
            "format": "PLINK 2 pgen",
            "location": self._path,
            "stored_dtype": "dosages" if self.dtype.kind == "f" else "2 bits",
            "stored_bytes": os.path.getsize(self._path),
        }

    def fingerprint(self) -> str:
        status = os.stat(self._path)
        return digest(self._path, status.st_size, status.st_mtime_ns, self._kept)

    def _read(self, reader: Any, lines: Array, out: Array) -> Array:
        read = reader.read_dosages_list if self.dtype.kind == "f" else reader.read_list
        if self._alleles is None:
            read(lines.astype(np.uint32), out)
        else:  # All ALT alleles count together, as they do in VCF Zarr.
            read(lines.astype(np.uint32), out, allele_idx=0)
            np.subtract(2, out, out=out, where=out >= 0)
        return out

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        """A reader serves one thread."""
        counts = self._alleles
        offsets = None if counts is None else np.append(0, counts).cumsum().astype(np.uintp)
        try:
            with import_extra("pgenlib").PgenReader(
                os.fsencode(self._path), self._stored_samples, self.shape[1], self._kept, offsets
            ) as reader:
                yield reader
        except RuntimeError as error:
            cause = error.args[0].decode() if isinstance(error.args[0], bytes) else error
            raise InputError(f"cannot read {self._path}: {str(cause).strip()}") from None


def _has_dosages(file: BinaryIO) -> bool:
    """By the record types in the file's index, which pgenlib does not show."""
    head = file.read(12).ljust(12, b"\0")
    if head[:2] != _MAGIC:
        raise InputError(f"{file.name} is not a pgen file: `plink2 --make-pgen` makes one")
    if head[2] not in _INDEXED:
        return head[2] not in _CALLS_ALONE
    variants, control = int.from_bytes(head[3:7], "little"), head[11]
    if not control & 0b1100:  # types of four bits have no room to mark dosages
        return False
    if control & 0b1000:  # a layout for one or two samples; calls can be read as dosages too
        return True
    file.seek(8 * -(-variants // _INDEX_BLOCK), os.SEEK_CUR)
    length_bytes, allele_bytes, has_flags = 1 + (control & 3), control >> 4 & 3, control >> 6 == 3
    for first, last in spans(0, variants, _INDEX_BLOCK):
        count = last - first
        if (np.frombuffer(file.read(count), np.uint8) & _DOSAGE_BITS).any():
            return True
        file.seek(count * (length_bytes + allele_bytes) + has_flags * -(-count // 8), os.SEEK_CUR)
    return False
