"""What the driver holds of the rows of a Cox fit. All the designs of the fit share it."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.engine.by_columns import ColumnDesign
from dprox.engine.by_rows import RowDesign
from dprox.engine.reductions.pooling import PoolSums
from dprox.errors import InputError
from dprox.losses.cox import FoldRiskSets, Risks, periods

_RISK_SET_BYTES = 16  # for each unit of a fold
_ROWS_PER_POOL = 4  # with fewer, the pools' sums would take more memory than the rows' margins
_MARGIN_BYTES = 24  # for each row and point: the margins, their pieces, and derivatives
_POOL_BYTES = 24  # for each pool and point, in each total of a pass
_HAZARD_ROUNDING = 1e-6  # far above the error of a hazard's logarithm


class UnitMargins(NamedTuple):
    """One point, as the driver sees it."""

    margins: Array  # of the units
    rest: Array  # for each part, the sum of its rows' losses less that of its units'


class Cohort:
    """The loss is evaluated on units: the rows or, where many have tied times, pools of them.

    A pool's margin gives it the risk of its rows together. The loss on the pools differs from that
    on the rows only by a linear term, and the baseline hazard is the same.
    """

    def __init__(self, design: RowDesign | ColumnDesign) -> None:
        target, weight, part = (design.vectors[name] for name in ("target", "weight", "part"))
        if not target[:, 1] @ weight:
            raise InputError("y has no event in a row with weight: every time is censored.")
        if design.vectors.get("offset", weight).size > len(weight):
            raise InputError("For the Cox loss, offset must have one column.")
        self._event, self._weight, self._part = target[:, 1], weight, part
        self._plan, self._shares, self._n_parts = design.plan, design.shares, design.shares.shape[1]
        self.times, self.period = periods(target, weight)
        self.n_periods, self.n_events = len(self.times) + 1, np.count_nonzero(self._event * weight)
        n_pools = self._n_parts * self.n_periods
        pooled = isinstance(design, RowDesign) and _ROWS_PER_POOL * n_pools <= len(weight)
        self.n_pools = n_pools * pooled
        if pooled:
            part, period = np.divmod(np.arange(n_pools), self.n_periods)
            self._pool_events = np.bincount(self.pool, weight * self._event, n_pools)
            weight = np.bincount(self.pool, weight, n_pools)
            self._divisors = np.where(weight > 0, weight, 1.0)
            target = np.column_stack([period, self._pool_events / self._divisors])
        kept = max(self._plan.working_bytes // 8 // (_RISK_SET_BYTES * len(weight)), 2)
        self.folds = FoldRiskSets(target, weight, part, design.shares, kept)

    @cached_property
    def pool(self) -> Array:
        """For each row."""
        return self.period + self.n_periods * self._part.astype(np.uint32)

    @property
    def most_points(self) -> int:
        """That one pass can evaluate."""
        totals = _POOL_BYTES * self.n_pools * (self._plan.capacity.threads + 2)
        return self._room_for(totals) if totals else self.most_row_points

    @property
    def most_row_points(self) -> int:
        """Whose margins the driver can hold for every row."""
        return self._room_for(_MARGIN_BYTES * len(self.period))

    def of_rows(self, margins: Array) -> Iterable[UnitMargins]:
        """From points x rows."""
        if not self.n_pools:
            return (UnitMargins(own, np.zeros(self._n_parts)) for own in margins)
        sums = PoolSums.empty(self.n_pools, len(margins))
        sums.add(margins, self.pool, self._weight, self._event)
        return self.of_pools(sums)

    def of_pools(self, sums: PoolSums) -> Iterable[UnitMargins]:
        means = sums.risks.T / self._divisors
        with np.errstate(divide="ignore"):
            margins = np.ascontiguousarray(np.where(means == 0, 0.0, sums.tops.T + np.log(means)))
        rest = self._pool_events * margins - sums.observed.T
        return map(UnitMargins, margins, rest.reshape(len(rest), self._n_parts, -1).sum(axis=2))

    def part_losses(self, fold: int, risks: Risks, point: UnitMargins) -> Array:
        return self.folds.part_losses(fold, risks.value, point.margins) + point.rest

    def loss(self, fold: int, risks: Risks, point: UnitMargins) -> float:
        """The fold's mean loss on its rows, given that on its units."""
        trains = self._shares[fold] > 0
        return float(risks.value + self._shares[fold, trains] @ point.rest[trains])

    def discount(self, whole: "Cohort", fold: int, point: UnitMargins, hazards: Array) -> float:
        """For a sample: `Sums.discount`, given the logarithm of the whole cohort's baseline.

        A loss exceeds its tangent by the sum over periods of the hazard's jump times T, where T is
        the risk at the point times a Kullback-Leibler divergence within the risk set. By the chain
        rule for that divergence, T falls with time, and is no larger for a share of the rows than
        for all. So the sample's excess counts in full if its cumulative hazard is nowhere above
        that of the whole, and otherwise in proportion.
        """
        sets = self.folds.of_fold(fold)
        jumps = np.flatnonzero(sets.events)
        same = whole.times.searchsorted(self.times[jumps - 1], "right")
        ratios = hazards[same] - sets.at(point.margins).log_baseline()[jumps]
        return float(np.exp(ratios.min(initial=0.0) - _HAZARD_ROUNDING))

    def _room_for(self, nbytes: int) -> int:
        return max(self._plan.working_bytes // 2 // nbytes, 1)
