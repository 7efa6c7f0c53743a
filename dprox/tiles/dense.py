"""Tiles that store every entry."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from dprox.arrays import Array
from dprox.tiles import dense_kernels as kernels
from dprox.tiles.base import Allocate, Tile, filled, float32_rounding, head_rows
from dprox.tiles.copying import copy_into
from dprox.tiles.operands import Columns, Vectors

FEW_VECTORS = 8  # up to here, compiled float64 loops beat BLAS in float32
KERNEL_VECTORS = 32  # and up to here, BLAS on a converted copy of the tile
STRIP = 2048  # columns that are multiplied at once, so that all vectors stay in cache


class DenseArrays(NamedTuple):
    values: Array


class DenseTile(Tile):
    """A C-contiguous array in native byte order, of floats or small integers."""

    single_rounding = float32_rounding(STRIP)

    def __init__(self, values: Array) -> None:
        self.values = values

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def arrays(self) -> DenseArrays:
        return DenseArrays(self.values)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def view(self, start: int, stop: int) -> Self:
        return type(self)(self.values[start:stop])

    def take(self, lines: Array) -> Self:
        return type(self)(self.values[lines])

    @classmethod
    def concatenate(cls, tiles: Sequence[Self]) -> Self:
        return cls(np.concatenate([tile.values for tile in tiles]))

    @classmethod
    def collect(cls, tiles: Iterator[Self], shape: tuple[int, int], dtype: Any) -> list[Self]:
        return [cls(*filled([np.empty(shape, dtype)], tiles))]

    def assemble(self, tiles: Iterator[Self], n_lines: int, allocate: Allocate) -> Self:
        return type(self)(*filled([allocate((n_lines, self.shape[1]), self.dtype)], tiles))

    def transposed(self) -> "DenseTile":
        return DenseTile(copy_into(np.empty(self.shape[::-1], self.dtype), self.values.T))

    def dense(self) -> "DenseTile":
        return self

    def columns(self, chosen: Columns) -> "DenseTile":
        return DenseTile(self._gather(chosen, self.dtype))

    def centred(
        self, rows: Array, weight: Array, lead: Array, columns: Columns, shift: Array, dtype: Any
    ) -> Array:
        """`sqrt(weight) * [lead, tile[:, columns] - shift]` on these rows."""
        out = np.empty((len(rows), lead.shape[1] + len(columns)), dtype)
        kernels.gather_centred(self.values, rows, weight, lead, columns.indices, shift, out)
        return out

    def _multiply(self, vectors: Vectors, out: Array) -> None:
        columns, values = vectors.columns, self.values
        if len(vectors) > KERNEL_VECTORS:
            values = values if columns.whole else self._gather(columns, vectors.real)
            rounded = vectors.prepared(_rounded)
            for strip in _strips(values):
                out += rounded[:, strip] @ values[:, strip].astype(vectors.real, copy=False).T
        elif columns.whole:
            kernels.multiply(values, vectors.prepared(_rounded), STRIP, out)
        elif _worth_gathering(vectors):
            picked = self._gather(columns, self.dtype)
            kernels.multiply(picked, vectors.prepared(_rounded), STRIP, out)
        else:
            kernels.multiply(values, vectors.padded, STRIP, out)

    def rmatmul(self, factors: Array, out: Array, single: bool = False) -> None:
        if len(factors) <= KERNEL_VECTORS and not single:
            kernels.add_transposed(self.values, factors, STRIP, out)
            return
        factors = factors.astype(np.float32 if single else np.float64, copy=False)
        for strip in _strips(self.values):
            out[:, strip] += factors @ self.values[:, strip].astype(factors.dtype, copy=False)

    def add_least_squares(self, x: Vectors, residual: Array, weight: Array, out: Array) -> None:
        if _worth_gathering(x):
            super().add_least_squares(x, residual, weight, out)
        else:
            kernels.add_least_squares(self.values, x.padded[0], residual, weight, out[0])

    def line_moments(self, weight: Array, part: Array, n_parts: int) -> Array:
        out = np.zeros((1 + 2 * n_parts, self.shape[0]))
        out[0] = row_medians(self.values[:, head_rows(weight)])
        weights = weight * (part == np.arange(n_parts)[:, None])
        kernels.line_moments(self.values, weights, out[0], *out[1:].reshape(2, n_parts, -1))
        return out

    def add_moments(self, weight: Array, part: Array, shift: Vectors, out: Array) -> None:
        for label in range(out.shape[1]):
            rows = np.flatnonzero(part == label)
            kernels.add_moments(self.values, rows, weight, shift.values[0], *out[:, label])

    def add_gram(
        self,
        lead: Array,
        columns: Columns,
        shift: Array,
        groups: Sequence[tuple[Array, Array]],
        out: Array,
        single: bool = False,
    ) -> None:
        known = out.shape[2] - out.shape[1]
        for (rows, weight), sums in zip(groups, out, strict=True):
            z = self.centred(rows, weight, lead, columns, shift, np.float32 if single else float)
            new = z[:, known:]
            sums[:, known:] += new.T @ new
            if known:
                sums[:, :known] += new.T @ z[:, :known]

    def rough_centre(self) -> Array:
        return row_medians(self.values.T)

    def first_non_finite(self) -> tuple[int, int, float] | None:
        entry = first_non_finite(self.values.ravel())
        return None if entry is None else (*divmod(entry, self.shape[1]), self.values.flat[entry])

    def _gather(self, columns: Columns, dtype: Any) -> Array:
        if columns.whole:
            return self.values.astype(dtype)
        picked = np.empty((self.shape[0], len(columns)), dtype)
        kernels.gather(self.values, columns.indices, picked)
        return picked


def row_medians(values: Array) -> Array:
    """Of an even number of values, the upper middle one."""
    return np.sort(values, axis=1)[:, values.shape[1] // 2].astype(np.float64)


def first_non_finite(entries: Array) -> int | None:
    if entries.dtype.kind != "f" or kernels.all_finite(entries):
        return None
    return int(np.isfinite(entries).argmin())


def _worth_gathering(vectors: Vectors) -> bool:
    """Picking the columns out costs about as much as multiplying them with a dozen vectors."""
    columns = vectors.columns
    return len(columns) * (len(vectors) + 12) < columns.width * (len(vectors) + 2)


def _rounded(vectors: Vectors) -> Array:
    return vectors.values.astype(vectors.real, copy=False)


def _strips(values: Array) -> list[slice]:
    return [slice(start, start + STRIP) for start in range(0, values.shape[1], STRIP)]
