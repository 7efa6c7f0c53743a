"""Drawing a weighted sample of the rows during a pass.

Each row is drawn with a chance of at least `rate`, and its weight is divided by that chance, so
sums over the sample estimate those over all rows. A row that stands out in its tile, by its weight
or in some column, has a higher chance: a uniform sample would know nothing of rare columns.
"""

from functools import partial

import numpy as np

from dprox.arrays import Array
from dprox.engine.reductions.collecting import Collect, join_vectors
from dprox.engine.reductions.rows import Rows
from dprox.engine.reductions.sweep import Totals
from dprox.tiles.base import Tile

_STANDS_OUT = 3  # times the mean influence; favouring such rows adds at most a third to the sample
_DRAWN_FROM_A_TILE = 32  # enough for a row that alone uses a column to be sure of a place
_TINY = np.finfo(np.float32).tiny


class Draw(Collect):
    def __init__(self, rate: float, n_columns: int, sparse: bool) -> None:
        super().__init__(partial(_drawn, rate))
        self.tile_rows = int(_DRAWN_FROM_A_TILE / rate)
        self.row_bytes = 0 if sparse else 8 * n_columns

    def sample(self, totals: Totals) -> tuple[Tile, dict[str, Array]]:
        tiles, vectors = zip(*self.finish(totals), strict=True)
        return Tile.stack(tiles), join_vectors(list(vectors))


def _drawn(rate: float, tile: Tile, rows: Rows) -> tuple[Tile, dict[str, Array]]:
    influence = _influence(tile, rows.weight)
    chance = np.fmin(rate * np.fmax(influence / (_STANDS_OUT * influence.mean()), 1), 1)
    luck = np.random.default_rng(rows.start).random(len(chance))
    drawn = np.flatnonzero((luck < chance) & (rows.weight > 0))
    vectors = {name: vector[drawn] for name, vector in rows.vectors().items()}
    vectors["weight"] /= chance[drawn]
    return tile.take(drawn), vectors


def _influence(tile: Tile, weight: Array) -> Array:
    """Each row's largest share of any column's weighted sum of squares, or of the weights."""
    matrix, weight = tile.as_matrix(), (weight / weight.sum()).astype(np.float32)
    if tile.sparse:
        squares = matrix.astype(np.float32).power(2)
        squares.data /= (weight @ squares)[squares.indices] + _TINY
        largest = squares.max(axis=1).toarray().ravel()
    else:
        squares = matrix - weight @ matrix
        np.square(squares, out=squares)
        squares /= weight @ squares + _TINY
        largest = squares.max(axis=1)
    return np.where(weight > 0, weight * np.fmax(largest, 1), 0).astype(np.float64)
