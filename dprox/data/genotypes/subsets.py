"""Some of a source's lines, read in place."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import digest, spans
from dprox.data.source import Source


class LineSubset(Source):
    """The `lines` (sorted, distinct, at least one) of a dense source, numbered from 0."""

    def __init__(self, whole: Source, lines: Array) -> None:
        self._whole, self._lines = whole, lines
        self.dtype, self.transposed = whole.dtype, whole.transposed
        self.resident, self.remote, self.packed = whole.resident, whole.remote, whole.packed
        rows, columns = whole.shape
        self.shape = (rows, len(lines)) if whole.transposed else (len(lines), columns)
        self.nbytes = self.shape[0] * self.shape[1] * self.dtype.itemsize
        self.granule, self.read_bytes = min(whole.granule, len(lines)), whole.read_bytes
        self.bounds = np.unique(np.searchsorted(lines, whole.bounds))

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Array]:
        # Lines that are stored together are taken together, so that each chunk is decoded once.
        for first, last in spans(start, stop, max(size, self.granule)):
            lines = np.arange(first, last)
            taken = self._whole.take(self._lines[lines])
            for top, bottom in spans(0, len(lines), size):
                yield self._finish(taken[top:bottom], lines[top:bottom])

    def take(self, lines: Array) -> Array:
        return self._finish(self._whole.take(self._lines[lines]), lines)

    def _finish(self, values: Array, lines: Array) -> Array:
        """The tile for these lines, from their stored values."""
        return values

    def describe(self) -> dict[str, Any]:
        return self._whole.describe()

    def fingerprint(self) -> str:
        return digest(self._whole.fingerprint(), self._lines)
