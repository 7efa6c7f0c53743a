"""NumPy arrays as sources."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import (
    SMALL_BYTES,
    checked_shape,
    digest,
    even_bounds,
    is_wide,
    spans,
    tile_dtype,
)
from dprox.data.source import Source
from dprox.errors import InputError
from dprox.tiles.copying import copy_into


class ArraySource(Source):
    """An array in memory. Tiles are views of it where its type and order allow."""

    resident = True

    def __init__(self, array: Array, transposed: bool | None = None) -> None:
        self.shape = checked_shape(array.shape)
        self.dtype = tile_dtype(array.dtype)
        self.nbytes = array.size * self.dtype.itemsize
        by_columns = array.flags.f_contiguous and not array.flags.c_contiguous
        pays = by_columns and is_wide(self.shape) and self.nbytes >= SMALL_BYTES
        self.transposed = pays if transposed is None else transposed
        self._lines = array.T if self.transposed else array
        self.bounds = even_bounds(len(self._lines), self.nbytes)

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Array]:
        lines = self._lines
        if lines.dtype == self.dtype and lines.flags.c_contiguous and lines.flags.aligned:
            yield from (lines[first:last] for first, last in spans(start, stop, size))
            return
        buffer = np.empty((min(size, stop - start), lines.shape[1]), self.dtype)
        for first, last in spans(start, stop, size):
            yield self._convert(buffer[: last - first], lines[first:last])

    def take(self, lines: Array) -> Array:
        picked = self._lines[lines]
        if picked.dtype == self.dtype and picked.flags.c_contiguous:
            return picked
        return self._convert(np.empty(picked.shape, self.dtype), picked)

    def describe(self) -> dict[str, Any]:
        return {"format": "NumPy array", "stored_dtype": str(self._lines.dtype)}

    def fingerprint(self) -> str:
        return content_digest(self)

    @staticmethod
    def _convert(tile: Array, values: Array) -> Array:
        try:
            return copy_into(tile, values)
        except ValueError as error:  # text among objects
            raise InputError(f"X must hold numbers: {error}") from None


def content_digest(source: Source) -> str:
    """A hash of all the values of a dense source that is in memory."""
    lines = int(source.bounds[-1])
    size = max(1, lines * SMALL_BYTES // source.nbytes)
    return digest(source.shape, source.dtype.name, *map(digest, source.tiles(0, lines, size)))
