"""Looking into one tile, dense or sparse: its entries, and some of its columns."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.data.source import Tile
from dprox.engine.sweeps import kernels, kernels_sparse
from dprox.tiles.sparse import csr_tile


def arrays(tile: csr_array) -> kernels_sparse.Csr:
    return tile.data, tile.indices, tile.indptr


def entries(tile: Tile) -> Array:
    return tile.ravel() if isinstance(tile, np.ndarray) else tile.data


def first_non_finite(tile: Tile) -> tuple[int, int, float] | None:
    """The line, the place in it and the value of the first entry that is NaN or infinite."""
    values = entries(tile)
    finite = np.isfinite(values)
    if finite.all():
        return None
    entry = int(finite.argmin())
    if isinstance(tile, np.ndarray):
        return *divmod(entry, tile.shape[1]), values[entry]
    line = int(np.searchsorted(tile.indptr, entry, side="right")) - 1
    return line, int(tile.indices[entry]), values[entry]


class Columns:
    """Some columns, or with None all, of tiles that are `width` wide."""

    def __init__(self, indices: Array | None, width: int) -> None:
        self.width = width
        self.whole = indices is None or (len(indices) == width and (np.diff(indices) > 0).all())
        self._indices = None if self.whole else np.asarray(indices, np.intp)

    def __len__(self) -> int:
        return self.width if self._indices is None else len(self._indices)

    @cached_property
    def indices(self) -> Array:
        return np.arange(self.width) if self._indices is None else self._indices

    @cached_property
    def positions(self) -> Array:
        """For each column of the tile, its place among these, or -1."""
        positions = np.full(self.width, -1, dtype=np.int32)
        positions[self.indices] = np.arange(len(self))
        return positions

    @cached_property
    def bits(self) -> Array:
        """The same as one bit for each column, which stays in cache."""
        return np.packbits(self.positions >= 0, bitorder="little")

    def gather(self, tile: Tile, dtype: Any = None) -> Tile:
        """A copy of these columns. A dense one can be converted; a sparse one has spare room."""
        if not isinstance(tile, np.ndarray):
            return csr_tile(
                *kernels_sparse.gather(arrays(tile), self.bits, self.positions), len(self)
            )
        if self.whole:
            return tile.astype(dtype or tile.dtype)
        picked = np.empty((len(tile), len(self)), dtype or tile.dtype)
        kernels.gather(tile, self.indices, picked)
        return picked
