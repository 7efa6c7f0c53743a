"""Cross-validation along a path. Fold 0 of every fit is on all rows, so nothing is refitted."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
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

FIRST_EPS = 1e-3  # where an automatic grid ends, unless it is extended
_LAST_EPS = 1e-30
STAGES = (0.4, 0.6, 0.8, 1.0)  # shares of the path after which it may end
# Each stage costs passes of its own. They pay only where the end of the path has thousands of
# coefficients, and where those can overfit.
STAGED_COLUMNS = 500
STAGED_ROWS_PER_COLUMN = 50


class Trial(NamedTuple):
    """One penalty's solutions on all rows, and its validation errors."""

    fit: Fit
    curve: Curve


def cross_validate(
    run: Run,
    penalties: Sequence[Penalty],
    alphas: Array | Grid,
    batches: Iterable[Batch],
    metric: Metric,
    stop_early: bool,
    extends: bool,
) -> list[Trial]:
    """A trial per penalty. The first batch of splits settles the alphas for the others.

    With `extends`, a path goes on beyond these alphas while that promises a lower error.
    """
    trials: list[Trial] = []
    for batch in batches:
        if batch.parts is not None:
            run.assign_parts(batch.parts)
        judge = _Judge(run, batch, metric, looks_ahead=extends and not trials)
        if trials:
            trials = [judge.add_splits(*pair) for pair in zip(trials, penalties, strict=True)]
        else:
            attempt = judge.until_upturn if stop_early and _stages_pay(run, batch) else judge.trial
            trials = [attempt(penalty, alphas) for penalty in penalties]
            if extends:
                trials = [judge.extended(*pair) for pair in zip(trials, penalties, strict=True)]
    return trials


def _stages_pay(run: Run, batch: Batch) -> bool:
    n_rows, n_columns = run.dataset.matrix.shape
    wide = n_columns > STAGED_COLUMNS and n_rows < STAGED_ROWS_PER_COLUMN * n_columns
    return wide and len(batch.roles) > 1


class _Judge(NamedTuple):
    """Fits and scores the splits of one batch."""

    run: Run
    batch: Batch
    metric: Metric
    looks_ahead: bool

    def trial(self, penalty: Penalty, alphas: Array | Grid, start: Start | None = None) -> Trial:
        fit = self.run.fit(penalty, alphas, self.batch.folds, start, self.looks_ahead)
        curve = Curve(fit.alphas, self._errors(fit), self.metric.name)
        return Trial(replace(fit, coefs=fit.coefs[:1]), curve)

    def add_splits(self, trial: Trial, penalty: Penalty) -> Trial:
        errors = np.hstack([trial.curve.errors, self.trial(penalty, trial.fit.alphas).curve.errors])
        return Trial(trial.fit, replace(trial.curve, errors=errors))

    def until_upturn(self, penalty: Penalty, alphas: Array | Grid) -> Trial:
        count = alphas.count if isinstance(alphas, Grid) else len(alphas)
        ends = np.unique(np.ceil(count * np.array(STAGES)).astype(int))
        trial = self.trial(penalty, _head(alphas, ends[0]))
        if isinstance(alphas, Grid):
            alphas = trial.fit.alphas[0] * np.geomspace(1, alphas.eps, count)
        for first, last in pairwise(ends):
            if trial.curve.turned_up:
                break
            trial = _joined(trial, self.trial(penalty, alphas[first:last], solution(trial.fit, -1)))
        return trial

    def extended(self, trial: Trial, penalty: Penalty) -> Trial:
        """Each further stage has the first one's spacing, and is twice as long as the last."""
        first, count = trial.fit.alphas, max(len(trial.fit.alphas) // 3, 1)
        ratio = first[1] / first[0] if len(first) > 1 else 1.0
        while trial.curve.still_falling or trial.fit.signal_left:
            last = trial.fit.alphas[-1]
            if ratio == 1 or last < _LAST_EPS * first[0] or not self.run.converged:
                break
            alphas, count = last * ratio ** np.arange(1, count + 1), min(2 * count, len(first))
            trial = _joined(trial, self.trial(penalty, alphas, solution(trial.fit, -1)))
        return trial

    def _errors(self, fit: Fit) -> Array:
        sums = fit.part_losses
        if self.metric.function is not None:
            sums = self.run.score(fit, self.metric.function, self.batch.folds)
        validation = self.batch.validation
        totals = np.where(validation[:, None, :] > 0, sums[1:], 0).sum(axis=2)
        return self.metric.scale * totals.T / (validation @ fit.part_weights)


def _head(alphas: Array | Grid, count: int) -> Array | Grid:
    if isinstance(alphas, Grid):
        return Grid(int(count), alphas.eps ** ((count - 1) / max(alphas.count - 1, 1)))
    return alphas[:count]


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
