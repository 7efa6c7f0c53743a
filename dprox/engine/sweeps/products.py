"""Products of vectors with one tile, dense or sparse."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.data.source import Tile
from dprox.engine.sweeps import kernels, kernels_sparse
from dprox.engine.sweeps.intrinsics import LANES
from dprox.engine.sweeps.tiles import Columns, arrays

FEW_VECTORS = 8  # up to here, compiled float64 loops beat BLAS in float32
KERNEL_VECTORS = 32  # and up to here, BLAS on a converted copy of the tile
_CACHED_COLUMNS = 2**16  # a vector this long is read at random faster than a tile is gathered
STRIP = 2048  # columns that are multiplied at once, so that all vectors stay in cache


class Multiplier:
    """`vectors @ tile[:, columns].T`, for one tile after another.

    With `single`, the sums within a strip of a dense tile may be in float32.
    """

    def __init__(self, columns: Columns, vectors: Array, single: bool = False) -> None:
        self._columns = columns
        self._vectors = np.ascontiguousarray(vectors)
        self._real = np.float32 if single else np.float64
        self._nonzero = np.flatnonzero(self._vectors.any(axis=1))
        # Picking the columns out costs about as much as multiplying them with a dozen vectors.
        self.scattered = len(columns) * (len(vectors) + 12) < columns.width * (len(vectors) + 2)

    @cached_property
    def padded(self) -> Array:
        """The vectors with zeros for all the other columns."""
        if self._columns.whole:
            return self._vectors
        padded = np.zeros((len(self._vectors), self._columns.width))
        padded[:, self._columns.indices] = self._vectors
        return padded

    @cached_property
    def _interleaved(self) -> Array:
        groups = _zero_lanes(*self._vectors.shape)
        for vector, lane in zip(self._vectors, each_sum(groups), strict=False):
            lane[:] = vector
        return groups

    @cached_property
    def _rounded(self) -> Array:
        return self._vectors.astype(self._real, copy=False)

    def __call__(self, tile: Tile) -> Array:
        if not len(self._nonzero):
            return np.zeros((len(self._vectors), tile.shape[0]))
        if not isinstance(tile, np.ndarray):
            return self._sparse(tile)
        if len(self._vectors) > KERNEL_VECTORS:
            return self._blas(tile)
        out = np.zeros((len(self._vectors), len(tile)))
        tile = self._columns.gather(tile) if self.scattered else tile
        vectors = self._rounded if self.scattered or self._columns.whole else self.padded
        kernels.multiply(tile, vectors, STRIP, out)
        return out

    def _blas(self, tile: Array) -> Array:
        if not self._columns.whole:
            tile = self._columns.gather(tile, self._real)
        out = np.zeros((len(self._vectors), len(tile)))
        for strip in _strips(tile):
            out += self._rounded[:, strip] @ tile[:, strip].astype(self._real, copy=False).T
        return out

    def _sparse(self, tile: csr_array) -> Array:
        few = not _in_lanes(*self._vectors.shape)
        padded = few and self._columns.width <= _CACHED_COLUMNS
        if not (padded or self._columns.whole):
            tile = self._columns.gather(tile)
        out = np.zeros((len(self._vectors), tile.shape[0]))
        if not few:
            kernels_sparse.multiply(arrays(tile), self._interleaved, out)
            return out
        for k in self._nonzero:
            vector = self.padded[k] if padded else self._vectors[k]
            kernels_sparse.multiply_vector(arrays(tile), vector, out[k])
        return out


def zero_sums(n_vectors: int, width: int, sparse: bool, single: bool = False) -> Array:
    """Somewhere for `add_transposed` to add to, laid out as suits the tiles."""
    if sparse and _in_lanes(n_vectors, width):
        return _zero_lanes(n_vectors, width)
    return np.zeros((n_vectors, width), np.float32 if single else np.float64)


def each_sum(sums: Array) -> list[Array]:
    """The vectors in such a total, and perhaps some spare ones after them."""
    return list(sums) if sums.ndim == 2 else [lane for group in sums for lane in group.T]


def add_transposed(tile: Tile, factors: Array, out: Array, single: bool = False) -> None:
    """`out += factors @ tile`; with `single`, many vectors are multiplied in float32."""
    if not isinstance(tile, np.ndarray):
        if out.ndim == 3:
            kernels_sparse.add_transposed(arrays(tile), factors, out)
            return
        for vector, sums in zip(factors, out, strict=True):
            kernels_sparse.add_transposed_vector(arrays(tile), vector, sums)
    elif len(factors) <= KERNEL_VECTORS and not single:
        kernels.add_transposed(tile, factors, STRIP, out)
    else:
        factors = factors.astype(np.float32 if single else np.float64, copy=False)
        for strip in _strips(tile):
            out[:, strip] += factors @ tile[:, strip].astype(factors.dtype, copy=False)


def _in_lanes(n_vectors: int, width: int) -> bool:
    """Whether a sparse tile takes the vectors side by side. Long spare lanes take memory."""
    return n_vectors > (1 if width <= _CACHED_COLUMNS else 6)


def _zero_lanes(n_vectors: int, width: int) -> Array:
    """Groups x columns x lanes, with each column's lanes in one line of cache."""
    size = -(-n_vectors // LANES) * width * LANES
    spacious = np.zeros(size + LANES)
    return spacious[-spacious.ctypes.data // 8 % LANES :][:size].reshape(
        -(-n_vectors // LANES), width, LANES
    )


def _strips(tile: Array) -> list[slice]:
    return [slice(start, start + STRIP) for start in range(0, tile.shape[1], STRIP)]
