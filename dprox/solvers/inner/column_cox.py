"""The Cox loss on cached columns.

glmnet and adelie replace its Hessian by a diagonal, and so converge slowly once the margins come
close to ordering the events. Here the model is exact. Only a sweep of `tiles.descent` uses the
diagonal part, as a bound from above, and the extrapolation that follows makes up the difference.
"""

from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.losses.cox import FoldRiskSets, Risks
from dprox.solvers.inner.column_loss import ColumnLoss, RowLosses
from dprox.tiles.quadratic_model import RowCurvature
from dprox.tiles.risk_coupling import RiskCoupling, centre_on_risk_sets

_NO_TOTAL = np.zeros(1)  # A constant in the margins changes nothing.


class CoxColumnLoss(ColumnLoss):
    """For fold `number`. The other arguments are those of `ColumnLoss`."""

    def __init__(self, folds: FoldRiskSets, number: int, *given: Any) -> None:
        super().__init__(*given)
        self._folds, self._number, self._sets = folds, number, folds.of_fold(number)
        self.tight_gap = self.couples_rows = True

    def at(self, margins: Array) -> RowLosses:
        risks = self._sets.at(self._whole(margins)[:, 0])
        derivative = (risks.expected - self._sets.event_weight)[None]
        return RowLosses(margins, risks, risks.value, derivative[:0], derivative, _NO_TOTAL)

    def part_losses(self, losses: Risks, weight: Array, part: Array, n_parts: int) -> Array:
        return self._folds.part_losses(self._number, losses.value, losses.margins)

    def chi_square(self, rows: RowLosses) -> float:
        return self._sets.chi_square(rows.losses)

    def curvature(self, rows: RowLosses, damping: float, real: type) -> RowCurvature:
        sets, risks = self._sets, rows.losses
        diagonal = risks.expected + damping / self._fold.scaling[-1] * self._weight
        scratch = np.empty(len(sets.events))
        coupling = RiskCoupling(sets.period, risks.share, sets.events, risks.lasting, scratch)
        return RowCurvature(diagonal.astype(real)[None], np.empty((0, 0), real), coupling)

    def apply_root(self, curvature: RowCurvature, columns: Array) -> None:
        centre_on_risk_sets(curvature.risks, columns)
        super().apply_root(curvature, columns)
