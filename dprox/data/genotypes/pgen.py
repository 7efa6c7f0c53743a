"""PLINK 2's pgen files, which pgenlib decodes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from dprox.arrays import Array
from dprox.data.genotypes.panels import MISSING, GenotypeSource, PackedGenotypes
from dprox.data.genotypes.variants import Variants
from dprox.data.layout import digest, even_bounds, spans
from dprox.data.source import Lines, Source
from dprox.errors import InputError
from dprox.extras import import_extra
from dprox.tiles.base import Tile
from dprox.tiles.packed import PackedTile
from dprox.tiles.packing import pack

_MAGIC = b"\x6c\x1b"
_CALLS_ALONE, _INDEXED = (0x01, 0x02), (0x10, 0x11)  # storage modes, in the third byte
_INDEX_BLOCK = 1 << 16  # variants
_DOSAGE_BITS = 0x60  # of a variant's record type
_UNPACKED_BYTES = 1 << 19  # pgenlib gives a byte for each call; so many are packed while in cache


def open_pgen(path: str, samples: int, variants: Variants) -> GenotypeSource:
    """Counts of the alleles other than REF, which are packed unless any variant has dosages."""
    import_extra("pgenlib")
    try:
        with open(path, "rb") as file:
            dosages = _has_dosages(file)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    calls = PgenSource(path, samples, np.strings.count(variants.fields[3], ",") + 2, dosages)
    calls.take(np.arange(0))  # pgenlib checks the numbers of samples and variants
    return (GenotypeSource if dosages else PackedGenotypes)(calls)


class PgenSource(Source):
    """A missing call is negative. `alleles` has each variant's number of them.

    pgenlib gives no packed calls, and writing out a byte for each takes most of a read's time.
    It can drop samples too, but takes twice as long as repacking the calls does.
    """

    transposed = True
    quick_to_read = True
    dtype = np.dtype(np.float32)

    def __init__(self, path: str, samples: int, alleles: Array, dosages: bool) -> None:
        self._path, self._dosages, self.shape = path, dosages, (samples, len(alleles))
        self._alleles = alleles.astype(np.uint8) if (alleles > 2).any() else None
        self.nbytes = len(alleles) * (4 * samples if dosages else -(-samples // 4))
        self.bounds = even_bounds(len(alleles), max(self.nbytes, samples * len(alleles)))

    @property
    def tile_type(self) -> type[Tile]:
        return super().tile_type if self._dosages else PackedTile

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Lines]:
        with self._reader() as reader:
            yield from (self._tile(reader, np.arange(*span)) for span in spans(start, stop, size))

    def take(self, lines: Array) -> Lines:
        with self._reader() as reader:
            return self._tile(reader, lines)

    def describe(self) -> dict[str, Any]:
        return {
            "format": "PLINK 2 pgen",
            "location": self._path,
            "stored_dtype": "dosages" if self._dosages else "2 bits",
            "stored_bytes": os.path.getsize(self._path),
        }

    def fingerprint(self) -> str:
        status = os.stat(self._path)
        return digest(self._path, status.st_size, status.st_mtime_ns)

    def _tile(self, reader: Any, lines: Array) -> Lines:
        samples = self.shape[0]
        if self._dosages:
            return self._read(reader.read_dosages_list, lines, np.float32)
        codes = np.empty((len(lines), -(-samples // 4)), np.uint8)
        for first, last in spans(0, len(lines), _UNPACKED_BYTES // samples + 1):
            codes[first:last] = pack(self._read(reader.read_list, lines[first:last], np.int8))
        return PackedTile(codes, samples, np.full(len(lines), MISSING))

    def _read(self, read: Any, lines: Array, dtype: Any) -> Array:
        out = np.empty((len(lines), self.shape[0]), dtype)
        if len(lines) and self._alleles is None:
            read(lines.astype(np.uint32), out)
        elif len(lines):  # All ALT alleles count together, as they do in VCF Zarr.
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
                os.fsencode(self._path), *self.shape, allele_idx_offsets=offsets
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
