"""Tiles of a table: numeric columns as they are, and a level code for each categorical value."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.tiles import coded_kernels
from dprox.tiles.base import Allocate, Tile
from dprox.tiles.coded_kernels import CodedArrays
from dprox.tiles.dense import DenseTile
from dprox.tiles.lanes import LaneTile
from dprox.tiles.operands import Columns, Vectors
from dprox.tiles.sparse import SparseTile, csr_tile


class CodedTile(LaneTile):
    """The columns of `numbers`, and then the indicators that each column c of `codes` sets.

    Code k sets column `starts[c] + k - 1`, and code 0 sets none. `starts` rises strictly, and ends
    with the number of columns. Statistics, which few passes take, come from a sparse copy.
    """

    kernels: ClassVar[ModuleType] = coded_kernels

    def __init__(self, numbers: Array, codes: Array, starts: Array) -> None:
        self.numbers, self.codes, self.starts = numbers, codes, starts

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), int(self.starts[-1])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.numbers.dtype

    @property
    def arrays(self) -> CodedArrays:
        return CodedArrays(self.numbers, self.codes, self.starts)

    @property
    def nbytes(self) -> int:
        return self.numbers.nbytes + self.codes.nbytes

    @property
    def growth(self) -> float:
        widths = self.numbers.shape[1], self.codes.shape[1]
        own = widths[0] * self.numbers.itemsize + widths[1] * self.codes.itemsize
        return (sum(widths) * (self.numbers.itemsize + 4) + 4) / max(own, 1)

    def view(self, start: int, stop: int) -> Self:
        return type(self)(self.numbers[start:stop], self.codes[start:stop], self.starts)

    def take(self, lines: Array) -> Self:
        return type(self)(self.numbers[lines], self.codes[lines], self.starts)

    @classmethod
    def concatenate(cls, tiles: Sequence[Self]) -> Self:
        return tiles[0].assemble(iter(tiles), sum(tile.shape[0] for tile in tiles), np.empty)

    @classmethod
    def collect(cls, tiles: Iterator[Self], shape: tuple[int, int], dtype: Any) -> list[Self]:
        first = next(tiles)
        return [first.assemble(chain([first], tiles), shape[0], np.empty)]

    def assemble(self, tiles: Iterator[Self], n_lines: int, allocate: Allocate) -> Self:
        numbers, codes = (allocate((n_lines, a.shape[1]), a.dtype) for a in self.arrays[:2])
        done = 0
        for tile in tiles:
            lines = slice(done, done := done + tile.shape[0])
            numbers[lines], codes[lines] = tile.numbers, tile.codes
        return type(self)(numbers, codes, self.starts)

    def transposed(self) -> Tile:
        return self._as_sparse().transposed()

    def dense(self) -> DenseTile:
        values = np.zeros(self.shape, self.dtype)
        coded_kernels.expand(self.arrays, values)
        return DenseTile(values)

    def as_matrix(self) -> csr_array:
        return self._as_sparse().matrix

    def columns(self, chosen: Columns) -> Tile:
        """Columns that are out of order come as a sparse tile."""
        if chosen.whole:
            return self.copy()
        return self._gather(chosen) if chosen.ordered else self._as_sparse().columns(chosen)

    def line_moments(self, weight: Array, part: Array, n_parts: int) -> Array:
        return self._as_sparse().line_moments(weight, part, n_parts)

    def add_moments(self, weight: Array, part: Array, shift: Vectors, out: Array) -> None:
        self._as_sparse().add_moments(weight, part, shift, out)

    def add_gram(
        self,
        lead: Array,
        columns: Columns,
        shift: Array,
        groups: Sequence[tuple[Array, Array]],
        out: Array,
        single: bool = False,
    ) -> None:
        self._as_sparse().add_gram(lead, columns, shift, groups, out, single)

    def rough_centre(self) -> Array:
        return self._as_sparse().rough_centre()

    def column_counts(self) -> Array:
        return self._as_sparse().column_counts()

    def first_non_finite(self) -> tuple[int, int, float] | None:
        return DenseTile(self.numbers).first_non_finite()

    def _gather(self, columns: Columns) -> LaneTile:
        if columns.whole:
            return self
        if not columns.ordered:
            return self._as_sparse()._gather(columns)
        plan = columns.prepared(_recoding, *self.starts.tolist())
        codes = coded_kernels.recode(self.codes, plan.kept, plan.firsts, plan.table)
        return CodedTile(self.numbers.take(plan.numeric, axis=1), codes, plan.starts)

    def _as_sparse(self) -> SparseTile:
        most = self.numbers.size + self.codes.size
        data, indices = np.empty(most, self.dtype), np.empty(most, np.int32)
        indptr = np.empty(len(self.codes) + 1, np.int64)
        coded_kernels.nonzeros(self.arrays, data, indices, indptr)
        return SparseTile(
            csr_tile(data[: indptr[-1]], indices[: indptr[-1]], indptr, self.shape[1])
        )


class _Recoding(NamedTuple):
    """How to make the tile of some columns, in which the chosen levels are numbered afresh."""

    numeric: Array
    kept: Array  # the columns of codes that have a chosen level
    firsts: Array  # where the new codes for each of those begin in the table
    table: Array
    starts: Array


def _recoding(columns: Columns, *starts: int) -> _Recoding:
    before = np.searchsorted(columns.indices, starts)
    sizes, positions = np.diff(before), columns.positions
    kept = np.flatnonzero(sizes)
    table = np.zeros(starts[-1] + len(starts), np.min_scalar_type(sizes.max(initial=0)))
    for c, (start, stop) in enumerate(pairwise(starts)):
        table[start + c + 1 : stop + c + 1] = np.maximum(positions[start:stop] + 1 - before[c], 0)
    firsts = np.take(starts, kept) + kept
    return _Recoding(columns.indices[: before[0]], kept, firsts, table, np.unique(before))
