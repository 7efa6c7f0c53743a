"""Rows that share a period and a part enter the Cox loss only through three sums.

So a pass can pool them, and bring the driver a few numbers for each pool instead of every margin.
"""

from dataclasses import dataclass

import numpy as np

from dprox.arrays import Array
from dprox.engine.reductions.gradients import BLAS_ROWS, Margins
from dprox.engine.reductions.rows import Rows
from dprox.engine.reductions.sweep import Reduction, Totals
from dprox.tiles.base import Tile
from dprox.tiles.dense import KERNEL_VECTORS
from dprox.tiles.intrinsics import kernel

_BELOW_ALL = -1e300  # the top of an empty pool; differences of infinities would be NaN
_HEADROOM = 30.0  # by which a margin may pass its pool's top, so that tops seldom change


@dataclass
class PoolSums:
    """Pools x points. Risks are relative to a high margin of the pool, so that none overflows."""

    tops: Array
    risks: Array  # the weighted sum of `exp(margin - top)`
    observed: Array  # the weighted sum of the events' margins

    @classmethod
    def empty(cls, n_pools: int, n_points: int) -> "PoolSums":
        return cls(np.full((n_pools, n_points), _BELOW_ALL), *np.zeros((2, n_pools, n_points)))

    def __add__(self, other: "PoolSums") -> "PoolSums":
        tops = np.maximum(self.tops, other.tops)
        risks = self.risks * np.exp(self.tops - tops) + other.risks * np.exp(other.tops - tops)
        return PoolSums(tops, risks, self.observed + other.observed)

    def add(self, margins: Array, pool: Array, weight: Array, event: Array) -> None:
        """`margins` is points x rows."""
        terms, event = margins.T.copy(), np.ascontiguousarray(event)
        _lower(terms, pool, weight, event, self.tops, self.risks, self.observed)
        _add_terms(np.exp(terms, out=terms), pool, weight, self.risks)


class Pooling(Reduction):
    """The `PoolSums` at some points. `pool` has an entry for every row."""

    def __init__(self, margins: Margins, pool: Array, n_pools: int) -> None:
        self._margins, self._pool, self._shape = margins, pool, (n_pools, margins.shape[0])
        self.tile_rows = BLAS_ROWS * (margins.shape[0] > KERNEL_VECTORS)
        self.row_bytes = 8 * (3 * margins.shape[0] + len(margins.columns))

    def start(self) -> Totals:
        return (PoolSums.empty(*self._shape),)

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        pool = self._pool[rows.start : rows.start + tile.shape[0]]
        totals[0].add(self._margins(tile, rows)[:, 0], pool, rows.weight, rows.target[:, 1])

    def finish(self, totals: Totals) -> PoolSums:
        sums: PoolSums = totals[0]
        return sums


@kernel
def _lower(
    margins: Array,
    pool: Array,
    weight: Array,
    event: Array,
    tops: Array,
    risks: Array,
    observed: Array,
) -> None:
    """Raise the tops to fit these rows x points, and take them from the margins."""
    for i in range(len(pool)):
        if not weight[i] > 0:
            continue
        own, at, event_weight, rises = margins[i], pool[i], weight[i] * event[i], False
        top, seen = tops[at], observed[at]
        for k in range(len(own)):
            seen[k] += event_weight * own[k]
            rises |= own[k] > top[k] + _HEADROOM
        for k in range(len(own) if rises else 0):
            if risks[at, k] and own[k] > top[k]:
                risks[at, k] *= np.exp(top[k] - own[k])
            top[k] = max(top[k], own[k])
    for i in range(len(pool)):
        own, top = margins[i], tops[pool[i]]
        for k in range(len(own)):  # A row without weight may have any margin.
            own[k] = own[k] - top[k] if weight[i] > 0 else 0.0


@kernel
def _add_terms(terms: Array, pool: Array, weight: Array, risks: Array) -> None:
    for i in range(len(pool)):
        own, out = terms[i], risks[pool[i]]
        for k in range(len(own)):
            out[k] += weight[i] * own[k]
