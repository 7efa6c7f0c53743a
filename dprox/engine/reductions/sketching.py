"""Drawing the rows of a sketch during a pass. See `requests.SketchRows`."""

from functools import partial

import numpy as np

from dprox.arrays import Array
from dprox.engine.reductions.collecting import Collect, join_vectors
from dprox.engine.reductions.rows import Rows
from dprox.engine.reductions.sweep import Totals
from dprox.solvers.problem.requests import SketchRows
from dprox.tiles.base import Tile

_ROWS = 8192  # that are squared at a time, in a sparse copy


class Sketching(Collect):
    def __init__(self, request: SketchRows) -> None:
        super().__init__(partial(_drawn, request))

    def finish(self, totals: Totals) -> list:
        tiles, vectors = zip(*super().finish(totals), strict=True)
        return [Tile.stack(tiles).transposed(), join_vectors(list(vectors))]


def _drawn(request: SketchRows, tile: Tile, rows: Rows) -> tuple[Tile, dict[str, Array]]:
    squares = (piece.as_matrix().astype(np.float64) ** 2 for piece in tile.split(_ROWS))
    shares = np.concatenate([own @ request.factors for own in squares])
    chance = np.fmin(rows.weight * (request.base + shares), 1)
    drawn = np.flatnonzero(np.random.default_rng(rows.start).random(len(chance)) < chance)
    vectors = {name: vector[drawn] for name, vector in rows.vectors().items()}
    vectors["weight"] /= chance[drawn]
    return tile.take(drawn), vectors
