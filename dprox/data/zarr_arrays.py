"""Dense Zarr arrays as sources."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from zarr.codecs import BytesCodec, TransposeCodec

from dprox.arrays import Array
from dprox.data.copying import copy_into
from dprox.data.layout import (
    BLOCK_BYTES,
    aligned_spans,
    checked_shape,
    even_bounds,
    is_wide,
    runs,
    spans,
    tile_dtype,
)
from dprox.data.raw_files import RawSource
from dprox.data.source import Source
from dprox.data.zarr_stores import StoredArray
from dprox.errors import InputError

_BATCH_BYTES = 4 << 20  # smaller chunks are fetched together, which hides latency
_LONG_LINE_BYTES = 2 << 10  # a file with shorter lines is too slow to read a tile at a time


def open_zarr(array: Any, complete: bool = False) -> Source:
    """A source on a `zarr.Array`. If it is `complete`, an absent chunk is damage."""
    stored = StoredArray(array, complete)
    shape = checked_shape(stored.shape)
    plain = _plain_layout(array) if stored.folder else None
    if plain is not None:
        dtype, by_columns = plain
        axis = 0 if by_columns else 1
        chunk = stored.chunks[axis]
        if chunk >= shape[axis] or chunk * dtype.itemsize >= _LONG_LINE_BYTES:
            return ChunkFileSource(stored, dtype, by_columns)
    return ZarrSource(stored)


class ChunkFileSource(RawSource):
    """A local array of uncompressed chunks, of which any part can be read."""

    def __init__(self, array: StoredArray, stored: np.dtype[Any], transposed: bool) -> None:
        chunk = array.chunks[::-1] if transposed else array.chunks
        super().__init__(array.shape, stored, chunk, transposed)
        self._array = array
        self.fill = None if array.complete else array.metadata.fill_value or 0

    def path(self, along: int, across: int) -> str:
        place = (across, along) if self.transposed else (along, across)
        return f"{self._array.name}/{self._array.metadata.encode_chunk_key(place)}"

    def check(self, path: str, status: os.stat_result) -> None:
        expected = self.chunk[0] * self._stride
        if status.st_size != expected:
            raise InputError(
                f"{path} is truncated or damaged: it has {status.st_size} bytes, not {expected}"
            )

    def describe(self) -> dict[str, Any]:
        return {**self._array.describe(), "read": "directly"}

    def fingerprint(self) -> str:
        return self._array.fingerprint()

    def _absent(self, path: str) -> Any:
        self._array.check_visible()
        return super()._absent(path)


class ZarrSource(Source):
    """Any array, decoded a slab at a time: the chunks that hold a run of whole lines."""

    def __init__(self, array: StoredArray) -> None:
        self._array, self.resident = array, array.resident
        self.shape = array.shape
        self.dtype = tile_dtype(array.dtype)
        self.nbytes = self.shape[0] * self.shape[1] * self.dtype.itemsize
        self.transposed = _reads_better_by_columns(array)
        lines, self._width = self.shape[::-1] if self.transposed else self.shape
        self.granule = min(array.chunks[self.transposed], lines)
        self.bounds = even_bounds(lines, self.nbytes, self.granule)
        line_bytes = self._width * array.dtype.itemsize
        self._slab = self.granule * max(1, _BATCH_BYTES // (self.granule * line_bytes))
        # Chunks are held as stored, as decoded and as assembled; the caller holds the last slab.
        self.read_bytes = 4 * min(self._slab, lines) * line_bytes

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Array]:
        for first, last in aligned_spans(start, stop, self._slab):
            slab = self._read(first, last)
            for top, bottom in spans(0, last - first, size):
                yield self._as_tile(slab[top:bottom])

    def take(self, lines: Array) -> Array:
        taken = np.empty((len(lines), self._width), self.dtype)
        for head, tail in runs(lines, self.granule):
            for first, last in aligned_spans(lines[head], lines[tail - 1] + 1, self._slab):
                top, bottom = np.searchsorted(lines, (first, last))
                taken[top:bottom] = self._read(int(first), int(last))[lines[top:bottom] - first]
        return taken

    def describe(self) -> dict[str, Any]:
        return {**self._array.describe(), "read": "a chunk at a time"}

    def fingerprint(self) -> str:
        return self._array.fingerprint()

    def _read(self, start: int, stop: int) -> Array:
        return self._array[:, start:stop].T if self.transposed else self._array[start:stop]

    def _as_tile(self, lines: Array) -> Array:
        if lines.dtype == self.dtype and lines.flags.c_contiguous:
            return lines
        return copy_into(np.empty(lines.shape, self.dtype), lines)


def _reads_better_by_columns(array: StoredArray) -> bool:
    """Rows are preferred, unless a slab of them is unwieldy and a slab of columns is smaller."""
    (rows, columns), (height, width) = array.shape, np.minimum(array.chunks, array.shape).tolist()
    by_rows, by_columns = height * columns, width * rows
    large = by_rows * array.dtype.itemsize > 2 * BLOCK_BYTES
    return by_columns < by_rows and (large or (height == rows and is_wide(array.shape)))


def _plain_layout(array: Any) -> tuple[np.dtype[Any], bool] | None:
    """If chunks are bare numbers: their type on disk, and whether they are in Fortran order."""
    if array.compressors or array.shards:
        return None
    if array.metadata.zarr_format == 2:
        return None if array.filters else (array.dtype, array.metadata.order == "F")
    transposes = [codec for codec in array.filters if isinstance(codec, TransposeCodec)]
    if len(transposes) < len(array.filters) or not isinstance(array.serializer, BytesCodec):
        return None
    big = array.serializer.to_dict().get("configuration", {}).get("endian") == "big"
    swaps = sum(codec.order == (1, 0) for codec in transposes)
    return array.dtype.newbyteorder(">" if big else "<"), swaps % 2 == 1
