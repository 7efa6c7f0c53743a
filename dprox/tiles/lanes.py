"""What sparse and coded tiles share: totals in which each entry touches one line of cache."""

from abc import abstractmethod
from types import ModuleType
from typing import ClassVar

import numpy as np

from dprox.arrays import Array
from dprox.tiles.base import Tile, each_sum
from dprox.tiles.intrinsics import LANES, aligned_zeros
from dprox.tiles.operands import Columns, Vectors

_CACHED_COLUMNS = 2**16  # a vector this long is read at random faster than a tile is gathered
_PADDING = 4  # lanes may grow so many times longer to spare gathering the tile's columns


class LaneTile(Tile):
    """Visits only its nonzero entries, and takes many vectors side by side, in lanes."""

    sparse = True
    kernels: ClassVar[ModuleType]  # with the four products that are called below

    @abstractmethod
    def _gather(self, columns: Columns) -> "LaneTile":
        """These columns, perhaps in this tile's own arrays or in ones with spare room."""

    def _multiply(self, vectors: Vectors, out: Array) -> None:
        columns, in_lanes = vectors.columns, _in_lanes(*vectors.values.shape)
        if in_lanes:
            padded = columns.width <= _PADDING * len(columns)
            tile = self if padded else self._gather(columns)
            tile.kernels.multiply(tile.arrays, vectors.prepared(_interleaved, padded), out)
            return
        short = columns.width <= _CACHED_COLUMNS
        tile, values = (self, vectors.padded) if short else (self._gather(columns), vectors.values)
        for k in vectors.nonzero:
            tile.kernels.multiply_vector(tile.arrays, values[k], out[k])

    def rmatmul(self, factors: Array, out: Array, single: bool = False) -> None:
        if out.ndim == 3:
            self.kernels.add_transposed(self.arrays, factors, out)
            return
        for vector, sums in zip(factors, out, strict=True):
            self.kernels.add_transposed_vector(self.arrays, vector, sums)

    @classmethod
    def zero_sums(cls, n_vectors: int, length: int, single: bool = False) -> Array:
        if _in_lanes(n_vectors, length):
            return _zero_lanes(n_vectors, length)
        return super().zero_sums(n_vectors, length)

    @classmethod
    def zero_moments(cls, n_parts: int, length: int) -> Array:
        return np.zeros((n_parts, length, 3)).transpose(2, 0, 1)  # a column's sums lie together

    @classmethod
    def complete_gram(cls, total: Array) -> Array:
        """The kernel has left each pair on one side of the diagonal or the other."""
        for square in total[:, :, total.shape[2] - total.shape[1] :]:
            square += square.T
            square[np.diag_indices(len(square))] /= 2
        return total


def _in_lanes(n_vectors: int, width: int) -> bool:
    """Whether a sparse tile takes the vectors side by side. Long spare lanes take memory."""
    spare = LANES - n_vectors
    return spare <= 1 or (n_vectors > 1 and spare * width <= (LANES - 2) * _CACHED_COLUMNS)


def _zero_lanes(n_vectors: int, width: int) -> Array:
    """Groups x columns x lanes, with each column's lanes in one line of cache."""
    return aligned_zeros((-(-n_vectors // LANES), width, LANES))


def _interleaved(vectors: Vectors, padded: bool) -> Array:
    """If `padded`, with zeros for the tile's other columns."""
    columns = vectors.columns
    groups = _zero_lanes(len(vectors), columns.width if padded else len(columns))
    places = columns.indices if padded and not columns.whole else np.s_[:]
    for vector, lane in zip(vectors.values, each_sum(groups), strict=False):
        lane[places] = vector
    return groups
