"""Tiles that store their nonzero entries, line after line (CSR)."""

from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array, vstack

from dprox.arrays import Array
from dprox.tiles import sparse_kernels as kernels
from dprox.tiles.base import Allocate, head_rows
from dprox.tiles.dense import DenseTile, first_non_finite, row_medians
from dprox.tiles.lanes import LaneTile
from dprox.tiles.operands import Columns, Vectors
from dprox.tiles.sparse_kernels import SparseArrays
from dprox.tiles.sparse_products import add_line_products

INT32_MAX = np.iinfo(np.int32).max
# From so many groups of vectors, and entries in a column (benchmarks/single_cells.py).
_TURNED_GROUPS, _TURNED_ENTRIES = 6, 8


class SparseTile(LaneTile):
    """A CSR array without duplicate entries. The indices within a line need not be sorted."""

    kernels: ClassVar[ModuleType] = kernels

    def __init__(self, matrix: csr_array) -> None:
        self.matrix = matrix

    @property
    def shape(self) -> tuple[int, int]:
        shape: tuple[int, int] = self.matrix.shape
        return shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.arrays.data.dtype

    @property
    def arrays(self) -> SparseArrays:
        return SparseArrays(self.matrix.data, self.matrix.indices, self.matrix.indptr)

    def view(self, start: int, stop: int) -> Self:
        return type(self)(line_range(self.matrix, start, stop))

    def take(self, lines: Array) -> Self:
        return type(self)(self.matrix[lines])

    @classmethod
    def concatenate(cls, tiles: Sequence[Self]) -> Self:
        return cls(vstack([tile.matrix for tile in tiles], "csr"))

    def assemble(self, tiles: Iterator[Self], n_lines: int, allocate: Allocate) -> Self:
        pieces = [tile.arrays for tile in tiles]
        indptr = np.cumsum(np.concatenate([[0], *(np.diff(piece.indptr) for piece in pieces)]))
        index = np.int32 if max(self.shape[1], indptr[-1]) <= INT32_MAX else np.int64
        data, indices = (allocate((int(indptr[-1]),), kind) for kind in (self.dtype, index))
        end = len(data)
        while pieces:  # each is freed once it is copied
            own, places, _ = pieces.pop()
            data[end - len(own) : end], indices[end - len(own) : end] = own, places
            end -= len(own)
        return type(self)(csr_tile(data, indices, indptr, self.shape[1]))

    def copy(self) -> Self:
        data, indices, indptr = self.arrays
        return type(self)(csr_tile(data.copy(), indices.copy(), indptr.copy(), self.shape[1]))

    def transposed(self) -> "SparseTile":
        return SparseTile(self.matrix.T.tocsr())

    def dense(self) -> DenseTile:
        return DenseTile(self.matrix.toarray())

    def as_matrix(self) -> csr_array:
        return self.matrix

    def columns(self, chosen: Columns) -> "SparseTile":
        return self._gather(chosen).copy()  # the copy has no spare room

    def rmatmul(self, factors: Array, out: Array, single: bool = False) -> None:
        """For many vectors it pays to turn the tile: a column's sums are then stored only once."""
        width = self.shape[1]
        if (
            out.ndim == 3
            and len(out) >= _TURNED_GROUPS
            and self.matrix.nnz >= _TURNED_ENTRIES * width
        ):
            columns = self.transposed().arrays
            add_line_products(columns, np.arange(width), np.zeros(width), factors, out)
        else:
            super().rmatmul(factors, out)

    def line_moments(self, weight: Array, part: Array, n_parts: int) -> Array:
        out = np.zeros((1 + 3 * n_parts, self.shape[0]))
        full = np.flatnonzero(np.diff(self.matrix.indptr) == len(weight))
        if len(full):
            head = csr_array(self.matrix[full][:, head_rows(weight)].T)
            out[0, full] = SparseTile(head).rough_centre()
        kernels.line_moments(self.arrays, weight, part, out[0], out[1:].reshape(3, n_parts, -1))
        return out

    def add_moments(self, weight: Array, part: Array, shift: Vectors, out: Array) -> None:
        shifted = self._less(shift.values[0]) if len(shift.nonzero) else self
        kernels.add_moments(shifted.arrays, weight, part, out.transpose(1, 2, 0))

    def add_gram(
        self,
        lead: Array,
        columns: Columns,
        shift: Array,
        groups: Sequence[tuple[Array, Array]],
        out: Array,
        single: bool = False,
    ) -> None:
        stored, known = self._gather(columns)._less(shift).arrays, out.shape[2] - out.shape[1]
        for (rows, weight), sums in zip(groups, out, strict=True):
            kernels.add_half_gram(stored, rows, weight, lead, known, sums)

    def rough_centre(self) -> Array:
        """A shift fills a sparse column in, so only a column that is far from zero gets one."""
        centre = np.zeros(self.shape[1])
        columns, counts = np.unique(self.matrix.indices, return_counts=True)
        full = columns[counts == self.shape[0]]
        values = self.matrix[:, full].toarray().astype(np.float64)
        middle, extent = row_medians(values.T), np.ptp(values, axis=0)
        centre[full] = np.where((np.abs(middle) > 100 * extent) & (np.abs(middle) != 1), middle, 0)
        return centre

    def column_counts(self) -> Array:
        return np.bincount(self.matrix.indices, minlength=self.shape[1])

    def first_non_finite(self) -> tuple[int, int, float] | None:
        data, indices, indptr = self.arrays
        if (entry := first_non_finite(data)) is None:
            return None
        line = int(np.searchsorted(indptr, entry, side="right")) - 1
        return line, int(indices[entry]), data[entry]

    def _gather(self, columns: Columns) -> "SparseTile":
        if columns.whole:
            return self
        data, indices, indptr = kernels.gather(self.arrays, columns.bits, columns.positions)
        return SparseTile(csr_tile(data, indices, indptr, len(columns)))

    def _less(self, shift: Array) -> "SparseTile":
        if not shift.any():
            return self
        ones = csr_array(np.ones((self.shape[0], 1)))
        return SparseTile(self.matrix - ones @ csr_array(shift[None]))


def csr_tile(data: Array, indices: Array, indptr: Array, width: int) -> csr_array:
    """A CSR array on these very arrays where their types allow, with int32 indices if they fit.

    SciPy's constructor would check them, and copy any that is a small view of a large array.
    """
    index = np.int32 if max(width, len(data)) <= INT32_MAX else np.int64
    tile = csr_array((len(indptr) - 1, width))
    tile.data = np.ascontiguousarray(data)
    tile.indices = np.ascontiguousarray(indices, index)
    tile.indptr = np.ascontiguousarray(indptr, index)
    return tile


def line_range(lines: csr_array, start: int, stop: int) -> csr_array:
    """Rows `start:stop`, sharing their entries with `lines`."""
    indptr = lines.indptr[start : stop + 1]
    entries = slice(indptr[0], indptr[-1])
    return csr_tile(lines.data[entries], lines.indices[entries], indptr - indptr[0], lines.shape[1])
