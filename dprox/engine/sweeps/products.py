"""Products of vectors with one tile, dense or sparse."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.data.source import Tile
from dprox.engine.sweeps import kernels, kernels_sparse
from dprox.engine.sweeps.tiles import Columns, arrays

FEW_VECTORS = 8  # up to here, compiled float64 loops beat BLAS in float32
KERNEL_VECTORS = 32  # and up to here, BLAS on a converted copy of the tile
_FEW_SPARSE_VECTORS = 6  # up to here, a loop for each vector beats one over them all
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
        return np.ascontiguousarray(self._vectors.T)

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
        few = len(self._vectors) <= _FEW_SPARSE_VECTORS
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
    if sparse and n_vectors > _FEW_SPARSE_VECTORS:
        return np.zeros((width, n_vectors)).T
    return np.zeros((n_vectors, width), np.float32 if single else np.float64)


def add_transposed(tile: Tile, factors: Array, out: Array, single: bool = False) -> None:
    """`out += factors @ tile`; with `single`, many vectors are multiplied in float32."""
    if not isinstance(tile, np.ndarray):
        if len(factors) > _FEW_SPARSE_VECTORS:
            kernels_sparse.add_transposed(arrays(tile), factors, out.T)
            return
        for vector, sums in zip(factors, out, strict=True):
            kernels_sparse.add_transposed_vector(arrays(tile), vector, sums)
    elif len(factors) <= KERNEL_VECTORS and not single:
        kernels.add_transposed(tile, factors, STRIP, out)
    else:
        factors = factors.astype(np.float32 if single else np.float64, copy=False)
        for strip in _strips(tile):
            out[:, strip] += factors @ tile[:, strip].astype(factors.dtype, copy=False)


def _strips(tile: Array) -> list[slice]:
    return [slice(start, start + STRIP) for start in range(0, tile.shape[1], STRIP)]
