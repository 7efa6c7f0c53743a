"""Drawing the rows of a sketch during a pass. See `requests.SketchRows`."""

import numpy as np

from dprox.arrays import Array
from dprox.engine.reductions.collecting import join_vectors
from dprox.engine.reductions.gradients import Margins, by_row
from dprox.engine.reductions.rows import Rows
from dprox.engine.reductions.sweep import Reduction, Totals, in_order
from dprox.solvers.problem.requests import SketchRows
from dprox.tiles.base import Tile, each_sum
from dprox.tiles.operands import Vectors
from dprox.tiles.sparse import SparseTile
from dprox.tiles.squares import squared


class Sketching(Reduction):
    """The diagonal is parts x columns, and ends with the intercept's entry."""

    row_bytes = 512  # for the squares of a row's entries, which no tile holds

    def __init__(self, request: SketchRows) -> None:
        self._request, self._factors = request, Vectors(request.factors[None])
        self._margins = request.at and Margins(request.at[1], len(request.factors))

    def start(self) -> Totals:
        n_parts, n_columns = self._request.n_parts, len(self._request.factors)
        return [], SparseTile.zero_sums(n_parts, n_columns), np.zeros(n_parts)

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        (pieces, diagonal, masses), request = totals, self._request
        squares, curvature = squared(tile), self._curvature(tile, rows)
        weight = np.where(rows.weight > 0, rows.weight * curvature, 0.0)
        by_part = weight * (rows.part == np.arange(len(masses))[:, None])
        squares.rmatmul(by_part, diagonal)
        masses += by_part.sum(axis=1)
        chance = np.fmin(weight * (request.base + squares.matmul(self._factors)[0]), 1)
        drawn = np.flatnonzero(np.random.default_rng(rows.start).random(len(chance)) < chance)
        vectors = {name: vector[drawn] for name, vector in rows.vectors().items()}
        vectors |= {"weight": vectors["weight"] / chance[drawn], "curvature": curvature[drawn]}
        pieces.append((rows.start, (tile.take(drawn), vectors)))

    def finish(self, totals: Totals) -> tuple[Tile, dict[str, Array], Array]:
        pieces, sums, masses = totals
        tiles, vectors = zip(*in_order(pieces), strict=True)
        diagonal = np.column_stack([np.array(each_sum(sums)[: len(masses)]), masses])
        return Tile.stack(tiles).transposed(), join_vectors(list(vectors)), diagonal

    def _curvature(self, tile: Tile, rows: Rows) -> Array:
        if not (self._request.at and self._margins):
            return np.ones(tile.shape[0])
        loss, _, floor = self._request.at
        bends = np.asarray(by_row(loss.curvature, rows, self._margins(tile, rows)))[:, 0]
        bends = np.einsum("ikk->ik", bends) if loss.coupled else bends
        return np.asarray(np.abs(bends).mean(axis=1) + floor)
