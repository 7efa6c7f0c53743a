"""Drawing the rows of a sketch during a pass. See `requests.SketchRows`."""

import numpy as np

from dprox.arrays import Array
from dprox.engine.reductions.collecting import join_vectors
from dprox.engine.reductions.gradients import Margins, by_row
from dprox.engine.reductions.rows import Rows
from dprox.engine.reductions.sweep import Reduction, Totals, in_order
from dprox.solvers.problem.requests import SketchRows
from dprox.tiles.base import Tile


class Sketching(Reduction):
    """The diagonal is parts x columns, and ends with the intercept's entry."""

    row_bytes = 512  # for the squares of a row's entries, which no tile holds

    def __init__(self, request: SketchRows) -> None:
        self._request = request
        self._margins = request.at and Margins(request.at[1], len(request.factors))

    def start(self) -> Totals:
        return [], np.zeros((self._request.n_parts, len(self._request.factors) + 1))

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        (pieces, diagonal), request = totals, self._request
        squares, curvature = tile.as_matrix().astype(np.float64), self._curvature(tile, rows)
        squares.data **= 2
        weight = np.where(rows.weight > 0, rows.weight * curvature, 0.0)
        for part, sums in enumerate(diagonal):
            own = weight * (rows.part == part)
            sums += np.append(own @ squares, own.sum())
        chance = np.fmin(weight * (request.base + squares @ request.factors), 1)
        drawn = np.flatnonzero(np.random.default_rng(rows.start).random(len(chance)) < chance)
        vectors = {name: vector[drawn] for name, vector in rows.vectors().items()}
        vectors |= {"weight": vectors["weight"] / chance[drawn], "curvature": curvature[drawn]}
        pieces.append((rows.start, (tile.take(drawn), vectors)))

    def finish(self, totals: Totals) -> tuple[Tile, dict[str, Array], Array]:
        tiles, vectors = zip(*in_order(totals[0]), strict=True)
        return Tile.stack(tiles).transposed(), join_vectors(list(vectors)), totals[1]

    def _curvature(self, tile: Tile, rows: Rows) -> Array:
        if not (self._request.at and self._margins):
            return np.ones(tile.shape[0])
        loss, _, floor = self._request.at
        bends = np.asarray(by_row(loss.curvature, rows, self._margins(tile, rows)))[:, 0]
        bends = np.einsum("ikk->ik", bends) if loss.coupled else bends
        return np.asarray(np.abs(bends).mean(axis=1) + floor)
