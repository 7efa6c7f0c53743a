"""SciPy's sparse matrices as sources."""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.data.layout import block_count, checked_shape, digest, spans, tile_dtype
from dprox.data.source import Source
from dprox.errors import InputError
from dprox.tiles.sparse import INT32_MAX, csr_tile, line_range


class CompressedSource(Source):
    """A matrix in CSR layout, or in CSC layout as a transposed source."""

    sparse = True

    def __init__(
        self, shape: tuple[int, ...], stored: np.dtype[Any], indptr: Array, transposed: bool
    ) -> None:
        self.shape = checked_shape(shape)
        self.dtype = tile_dtype(stored)
        self.transposed = transposed
        lines, self._width = self.shape[::-1] if transposed else self.shape
        if len(indptr) != lines + 1 or indptr[0] != 0 or np.any(indptr[1:] < indptr[:-1]):
            raise InputError(f"X is damaged: its `indptr` does not delimit {lines} lines")
        self.n_entries = int(indptr[-1])
        self._entry_bytes = self.dtype.itemsize + (4 if self._width <= INT32_MAX else 8)
        self.nbytes = self.n_entries * self._entry_bytes + 4 * lines
        self.bounds = self._balanced_bounds(indptr)

    @abstractmethod
    def entries(self, size: int) -> Iterator[tuple[Array, Array, Array]]:
        """The line, the index and the stored value of all entries, at most `size` at a time."""

    def describe(self) -> dict[str, Any]:
        return {"layout": "CSC" if self.transposed else "CSR", "nonzeros": self.n_entries}

    def _balanced_bounds(self, indptr: Array) -> Array:
        """Blocks of about equal size in bytes, however unequal the lines."""

        def bytes_before(line: int) -> int:
            return int(indptr[line]) * self._entry_bytes + 4 * line

        count, lines = block_count(self.nbytes), range(len(indptr))
        shares = (self.nbytes * block // count for block in range(count + 1))
        return np.unique([bisect_left(lines, share, key=bytes_before) for share in shares])


class SparseSource(CompressedSource):
    """A SciPy matrix in memory. Formats other than CSR and CSC are copied into CSR."""

    resident = True

    def __init__(self, matrix: Any) -> None:
        checked_shape(matrix.shape)
        matrix = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
        super().__init__(matrix.shape, matrix.dtype, matrix.indptr, matrix.format == "csc")
        used = slice(self.n_entries)
        self.lines = csr_tile(matrix.data[used], matrix.indices[used], matrix.indptr, self._width)
        check_indices(self.lines, "X")
        self._sorted = self.lines.has_canonical_format
        self._duplicates = has_duplicates(self.lines)

    def tiles(self, start: int, stop: int, size: int) -> Iterator[csr_array]:
        for first, last in spans(start, stop, size):
            view = line_range(self.lines, first, last)
            # SciPy sorts indices in place when it sees fit, and these are the user's.
            yield self._finish(view if self._sorted else view.copy())

    def entries(self, size: int) -> Iterator[tuple[Array, Array, Array]]:
        lines = self.lines
        for start, stop in spans(0, self.n_entries, size):
            cut = slice(start, stop)
            yield entry_lines(lines.indptr, start, stop), lines.indices[cut], lines.data[cut]

    def take(self, lines: Array) -> csr_array:
        return self._finish(self.lines[lines])

    def describe(self) -> dict[str, Any]:
        stored = str(self.lines.dtype)
        return {"format": "SciPy sparse matrix", "stored_dtype": stored, **super().describe()}

    def fingerprint(self) -> str:
        lines = self.lines
        return digest(self.shape, self.transposed, lines.data, lines.indices, lines.indptr)

    def _finish(self, tile: csr_array) -> csr_array:
        if self._duplicates:
            tile.sum_duplicates()
        return csr_tile(np.asarray(tile.data, self.dtype), tile.indices, tile.indptr, self._width)


def entry_lines(indptr: Array, start: int, stop: int) -> Array:
    """The line of each of the entries `start:stop`."""
    counts: Array = np.diff(np.clip(indptr.astype(np.int64), start, stop))
    return np.repeat(np.arange(len(counts), dtype=np.int32), counts)


def check_indices(lines: csr_array, name: str) -> None:
    """The kernels trust every index, so a stray one would corrupt memory."""
    indices, width = lines.indices, lines.shape[1]
    if len(indices) != lines.indptr[-1] or len(lines.data) != len(indices):
        raise InputError(f"{name} is damaged: it has fewer entries than its `indptr` says")
    if len(indices) and indices.view(f"u{indices.itemsize}").max() >= width:
        raise InputError(f"{name} is damaged: it has an index outside 0 to {width - 1}")


def has_duplicates(lines: csr_array) -> bool:
    return not lines.has_canonical_format and _repeats(lines.indices, lines.indptr, lines.shape[1])


@njit(cache=True, nogil=True)
def _repeats(indices: Array, indptr: Array, width: int) -> bool:
    seen_in = np.zeros(width, np.int64)
    for line in range(1, len(indptr)):
        for index in indices[indptr[line - 1] : indptr[line]]:
            if seen_in[index] == line:
                return True
            seen_in[index] = line
    return False
