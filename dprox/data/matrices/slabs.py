"""Dense sources that are read a slab at a time: many lines, which are then cut into tiles."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import (
    aligned_spans,
    checked_shape,
    covering_spans,
    even_bounds,
    spans,
    tile_dtype,
)
from dprox.data.source import Source
from dprox.tiles.copying import copy_into

_SLAB_BYTES = 4 << 20  # smaller granules are read together, which hides the cost of a request


class SlabSource(Source):
    def __init__(
        self, shape: tuple[int, ...], stored: np.dtype[Any], transposed: bool, granule: int
    ) -> None:
        self.shape, self.transposed = checked_shape(shape), transposed
        self.dtype = tile_dtype(stored)
        self.nbytes = self.shape[0] * self.shape[1] * self.dtype.itemsize
        lines, self._width = self.shape[::-1] if transposed else self.shape
        self.granule = min(granule, lines)
        self.bounds = even_bounds(lines, self.nbytes, self.granule)
        self._line_bytes = self._width * stored.itemsize
        # A slab is held as stored, as decoded and as assembled, and the caller holds the last one.
        self.read_bytes = 4 * self.granule * self._line_bytes

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """These lines, in any type and order."""

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Array]:
        for first, last in aligned_spans(start, stop, self._slab(size)):
            slab = self.read(first, last)
            for top, bottom in spans(0, last - first, size):
                yield self._as_tile(slab[top:bottom])

    def take(self, lines: Array) -> Array:
        taken = np.empty((len(lines), self._width), self.dtype)
        for first, last in covering_spans(lines, self.granule, self._slab(len(lines))):
            top, bottom = np.searchsorted(lines, (first, last))
            taken[top:bottom] = self.read(first, last)[lines[top:bottom] - first]
        return taken

    def _slab(self, asked: int) -> int:
        """Whole granules, but beyond the first no more lines than the caller has room for."""
        lines = asked if self.remote else min(asked, _SLAB_BYTES // self._line_bytes)
        return self.granule * max(1, lines // self.granule)

    def _as_tile(self, lines: Array) -> Array:
        if lines.dtype == self.dtype and lines.flags.c_contiguous:
            return lines
        return copy_into(np.empty(lines.shape, self.dtype), lines)
