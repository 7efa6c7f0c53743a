"""Cross-validation along a path. Fold 0 of every fit is on all rows, so nothing is refitted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import vstack

from dprox.arrays import Array
from dprox.fit.request import Fit, Grid
from dprox.models.folds import Batch
from dprox.models.metrics import Metric
from dprox.models.results import Curve
from dprox.models.runs import Run, Start, solution
from dprox.penalties.base import Penalty
from dprox.solvers.problem.ending import HALVING, PATIENCE, WORTHWHILE, Ending, TooManyFeatures

FIRST_EPS = 1e-3  # where an automatic grid ends, unless it is extended
_LAST_EPS = 1e-30
_FEWEST_ALPHAS = 8  # among which a fit has room to find the path's end


class Trial(NamedTuple):
    """One penalty's solutions on all rows, and its validation errors."""

    fit: Fit
    curve: Curve


class Validation(NamedTuple):
    """Fits and scores every split along a path.

    With `stops_early` the path may end before its last alpha, and with `extends` after it.
    """

    run: Run
    batches: Sequence[Batch]
    metric: Metric
    stops_early: bool
    extends: bool

    def trial(self, penalty: Penalty, alphas: Array | Grid) -> Trial:
        """A fit ends where the loss on the first batch's splits says so. It is taken up again
        while the chosen score, over all splits, or a column's gradient promises more.
        """
        self.run.settings.activity.start_path(self.metric.loss_scale)
        held_out = self.batches[0].validation if self.stops_early else None
        ending = Ending(held_out, self.run.settings.max_features)
        trial = self._stretch(penalty, alphas, None, ending)
        ending = ending.after(trial.fit.part_losses[:, 0], trial.fit.part_weights)
        while self.run.converged and len(further := self._further(trial, alphas)):
            not_above = min(trial.fit.signal_at, trial.fit.alphas[-1] / PATIENCE)
            start, ending = solution(trial.fit, -1), replace(ending, not_above=not_above)
            try:
                trial = _joined(trial, self._stretch(penalty, further, start, ending))
            except TooManyFeatures:
                break
        return trial

    def _further(self, trial: Trial, grid: Array | Grid) -> Array:
        """The alphas to try next, at the first ones' spacing."""
        fitted, count = trial.fit.alphas, grid.count if isinstance(grid, Grid) else len(grid)
        falling, ends_itself = (
            trial.curve.still_falling,
            self.stops_early and count >= _FEWEST_ALPHAS,
        )
        if ends_itself:
            falling = not trial.curve.exact and (not trial.fit.ended or _gained_lately(trial.curve))
        if not (falling or np.isfinite(trial.fit.signal_at)) or count == 1:
            return np.empty(0)
        if not isinstance(grid, Grid):
            return grid[len(fitted) :]
        left = count - len(fitted)
        if self.extends and fitted[-1] > _LAST_EPS * fitted[0]:
            left = count if ends_itself else min(max(-left, count // 3, 1), count)
        return fitted[-1] * grid.eps ** (np.arange(1, left + 1) / (count - 1))

    def _stretch(
        self, penalty: Penalty, alphas: Array | Grid, start: Start | None, ending: Ending
    ) -> Trial:
        first, *others = self.batches
        fit = self._fit(first, penalty, alphas, start, ending)
        errors = [self.metric.errors(self.run, fit, first)]
        for batch in others:
            self.run.splits_before = sum(own.shape[1] for own in errors)
            later = self._fit(batch, penalty, fit.alphas, start)
            errors.append(self.metric.errors(self.run, later, batch))
        self.run.splits_before = 0
        curve = Curve(fit.alphas, np.hstack(errors), self.metric.name)
        return Trial(replace(fit, coefs=fit.coefs[:1]), curve)

    def _fit(
        self,
        batch: Batch,
        penalty: Penalty,
        alphas: Array | Grid,
        start: Start | None,
        ending: Ending | None = None,
    ) -> Fit:
        if batch.parts is not None:
            self.run.assign_parts(batch.parts)
        looks_ahead = ending is not None and (self.extends or self.stops_early)
        return self.run.fit(penalty, alphas, batch.folds, start, ending or Ending(), looks_ahead)


def _gained_lately(curve: Curve) -> bool:
    """Whether the best alpha is among the last few, and clearly better than twice that alpha."""
    alphas, lowest = curve.alphas, curve.mean[curve.best]
    before = curve.mean[alphas >= HALVING * alphas[-1]].min(initial=np.inf)
    recent = alphas[curve.best] < PATIENCE * alphas[-1]
    return bool(recent and before - lowest > WORTHWHILE * abs(lowest))


def _joined(early: Trial, late: Trial) -> Trial:
    alphas = np.concatenate([early.fit.alphas, late.fit.alphas])
    fit = replace(
        late.fit,
        alphas=alphas,
        coefs=[vstack([early.fit.coefs[0], late.fit.coefs[0]], format="csr")],
        intercepts=np.concatenate([early.fit.intercepts, late.fit.intercepts], axis=1),
        certificates=[early.fit.certificates[0] + late.fit.certificates[0]],
    )
    errors = np.vstack([early.curve.errors, late.curve.errors])
    return Trial(fit, Curve(alphas, errors, early.curve.metric))
