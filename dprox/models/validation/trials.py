"""Cross-validation along a path. Fold 0 of every fit is on all rows, so nothing is refitted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.fit.request import Fit, Folds, Grid, LookAhead
from dprox.models.fitting.runs import Run
from dprox.models.results import Curve
from dprox.models.validation.folds import SplitBatch
from dprox.models.validation.metrics import ErrorMetric
from dprox.penalties.base import Penalty
from dprox.solvers.problem.ending import HALVING, PATIENCE, WORTHWHILE, Ending

_UNMOVED = 1e-9  # of the training loss, along a whole path


class Trial(NamedTuple):
    """One penalty's solutions on all rows, and its validation errors."""

    fit: Fit
    curve: Curve


class Validation(NamedTuple):
    """Fits and scores every split along a path.

    With `stops_early` the path may end before its last alpha, and with `extends` after it.
    """

    run: Run
    batches: Sequence[SplitBatch]
    metric: ErrorMetric
    stops_early: bool
    extends: bool

    def trial(self, penalty: Penalty, alphas: Array | Grid) -> Trial:
        """The first batch of splits finds the path's end, and the others follow it there.

        If all of them together then show that end to be too soon, the trial is made again.
        """
        self.run.settings.activity.start_path(self.metric.loss_scale)
        trial, length = self._trial(penalty, alphas, np.inf), 0
        count = alphas.count if isinstance(alphas, Grid) else len(alphas)
        while len(self.batches) > 1 and self.run.converged and length < len(trial.fit.alphas):
            length = len(trial.fit.alphas)
            if (self.extends or length < count) and self._improves(*trial, ended=True):
                trial = self._trial(penalty, alphas, trial.fit.alphas[-1] / HALVING)
        return trial

    def _trial(self, penalty: Penalty, alphas: Array | Grid, not_above: float) -> Trial:
        (first, *others), run = self.batches, self.run
        growing, ahead = _GrowingCurve(run, self.metric, first), None
        if self.extends or self.stops_early:
            ahead = LookAhead(
                lambda fit, ended: self._improves(fit, growing.curve(fit), ended),
                self.extends,
                not_above,
            )
        ending = Ending(first.validation if self.stops_early else None, run.settings.max_features)
        fit = run.fit(penalty, alphas, self._folds(first), ending=ending, look_ahead=ahead)
        errors = [growing.curve(fit).errors]
        for batch in others:
            before = sum(own.shape[1] for own in errors)
            later = run.fit(penalty, fit.alphas, self._folds(batch, before), ending=Ending())
            errors.append(self.metric.errors(run, later, batch))
        curve = Curve(fit.alphas, np.hstack(errors), self.metric.name)
        return Trial(replace(fit, coefs=fit.coefs[:1]), curve)

    def _folds(self, batch: SplitBatch, splits_before: int = 0) -> Folds:
        """The batch's folds, once the run has its parts."""
        if batch.parts is not None:
            self.run.assign_parts(batch.parts)
        return replace(batch.folds, first_split=splits_before + 1)

    def _improves(self, fit: Fit, curve: Curve, ended: bool) -> bool:
        """Whether the chosen score calls for smaller alphas. The loss may have `ended` the path."""
        # A step that halves alpha shows the trend by itself, whereas an `Ending` needs several.
        coarse = len(curve.alphas) > 1 and curve.alphas[-2] >= HALVING * curve.alphas[-1]
        if coarse or not self.stops_early:
            return curve.still_falling
        # No `Ending` applies to a model that stays empty, as bounds can make it.
        # The training loss shows that, whereas a score such as accuracy is level for other reasons.
        losses = fit.part_losses[0].sum(axis=1)
        unmoved = np.allclose(losses, losses[0], rtol=_UNMOVED, atol=0)
        return not (curve.exact or unmoved) and (not ended or _gained_lately(curve))


class _GrowingCurve:
    """A batch's errors along a path that grows. A score can take a pass, so each is taken once."""

    def __init__(self, run: Run, metric: ErrorMetric, batch: SplitBatch) -> None:
        self._run, self._metric, self._batch = run, metric, batch
        self._errors = np.empty((0, len(batch.validation)))
        self._losses = np.empty(0)  # of the solutions that were scored

    def curve(self, fit: Fit) -> Curve:
        known = len(self._errors)
        if not np.array_equal(self._losses, fit.part_losses[:, :known], equal_nan=True):
            known = 0
        errors = [self._errors[:known]]
        if known < len(fit.alphas):
            rest = _from_alpha(fit, known) if known else fit
            errors.append(self._metric.errors(self._run, rest, self._batch))
        self._errors, self._losses = np.vstack(errors), fit.part_losses
        return Curve(fit.alphas, self._errors, self._metric.name)


def _from_alpha(fit: Fit, first: int) -> Fit:
    return replace(
        fit,
        alphas=fit.alphas[first:],
        coefs=[own[first:] for own in fit.coefs],
        intercepts=fit.intercepts[:, first:],
        certificates=[own[first:] for own in fit.certificates],
        part_losses=fit.part_losses[:, first:],
    )


def _gained_lately(curve: Curve) -> bool:
    """Whether the best alpha is among the last few, and clearly better than twice that alpha."""
    alphas, lowest = curve.alphas, curve.mean[curve.best]
    before = curve.mean[alphas >= HALVING * alphas[-1]].min(initial=np.inf)
    recent = alphas[curve.best] < PATIENCE * alphas[-1]
    return bool(recent and before - lowest > WORTHWHILE * abs(lowest))
