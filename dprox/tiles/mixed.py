"""Packed lines with a few dense ones among them, as genotypes have covariates."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from dprox.arrays import Array
from dprox.tiles.base import Allocate, Tile
from dprox.tiles.dense import DenseTile
from dprox.tiles.operands import Columns, Vectors
from dprox.tiles.packed import PackedTile
from dprox.tiles.packed_kernels import PackedArrays

_FOUR_ZEROS = 0xFF


class MixedTile(Tile):
    """`calls` has every line, with zeros for the dense ones.

    `is_dense` marks those, and `values` holds them in that order, as float32.
    """

    packed = True
    single_rounding = PackedTile.single_rounding

    def __init__(self, calls: PackedTile, is_dense: Array, values: Array) -> None:
        self.calls, self.is_dense, self.values = calls, is_dense, values

    @classmethod
    def of(cls, tile: Tile) -> "MixedTile":
        if isinstance(tile, MixedTile):
            return tile
        count, length = tile.shape
        if isinstance(tile, PackedTile):
            return cls(tile, np.zeros(count, bool), np.empty((0, length), np.float32))
        codes = np.full((count, -(-length // 4)), _FOUR_ZEROS, np.uint8)
        values = np.ascontiguousarray(tile.dense().values, np.float32)
        return cls(PackedTile(codes, length, np.zeros(count)), np.ones(count, bool), values)

    @property
    def shape(self) -> tuple[int, int]:
        return self.calls.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def arrays(self) -> PackedArrays:
        return self.calls.arrays._replace(dense=self.values, dense_row=self._dense_row)

    @cached_property
    def _dense_row(self) -> Array:
        return np.where(self.is_dense, np.cumsum(self.is_dense) - 1, -1).astype(np.int32)

    def view(self, start: int, stop: int) -> Self:
        first, last = (np.count_nonzero(self.is_dense[:end]) for end in (start, stop))
        calls = self.calls.view(start, stop)
        return type(self)(calls, self.is_dense[start:stop], self.values[first:last])

    def take(self, lines: Array) -> Self:
        rows = self._dense_row[lines]
        return type(self)(self.calls.take(lines), rows >= 0, self.values[rows[rows >= 0]])

    @classmethod
    def concatenate(cls, tiles: Sequence[Self]) -> Self:
        return cls(
            PackedTile.concatenate([tile.calls for tile in tiles]),
            np.concatenate([tile.is_dense for tile in tiles]),
            np.concatenate([tile.values for tile in tiles]),
        )

    def assemble(self, tiles: Iterator[Self], n_lines: int, allocate: Allocate) -> Self:
        marks, values = [], []

        def calls() -> Iterator[PackedTile]:
            for tile in tiles:
                marks.append(tile.is_dense)
                values.append(tile.values.copy())
                yield tile.calls

        packed = self.calls.assemble(calls(), n_lines, allocate)
        return type(self)(packed, np.concatenate(marks), np.concatenate(values))

    def transposed(self) -> DenseTile:
        return (self.dense() if len(self.values) else self.calls).transposed()

    def dense(self) -> DenseTile:
        unpacked = self.calls.dense()
        unpacked.values[self.is_dense] = self.values
        return unpacked

    def columns(self, chosen: Columns) -> DenseTile:
        picked = self.calls.columns(chosen)
        picked.values[self.is_dense] = self.values[:, chosen.indices]
        return picked

    def _multiply(self, vectors: Vectors, out: Array) -> None:
        self.calls._multiply(vectors, out)
        if len(self.values):
            out[:, self.is_dense] = vectors.padded @ self.values.astype(np.float64).T

    def rmatmul(self, factors: Array, out: Array, single: bool = False) -> None:
        self.calls.rmatmul(factors, out, single)
        if len(self.values):
            out[: len(factors)] += factors[:, self.is_dense] @ self.values.astype(np.float64)

    def line_moments(self, weight: Array, part: Array, n_parts: int) -> Array:
        out = self.calls.line_moments(weight, part, n_parts)
        if len(self.values):
            out[:, self.is_dense] = DenseTile(self.values).line_moments(weight, part, n_parts)
        return out

    def first_non_finite(self) -> tuple[int, int, float] | None:
        finite = np.isfinite(self.values).all() and self.calls.first_non_finite() is None
        return None if finite else super().first_non_finite()
