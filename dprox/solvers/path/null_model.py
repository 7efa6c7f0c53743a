"""The models without any penalised column, from which paths start and `tol` takes its scale."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from dprox.arrays import NO_COLUMNS, Array
from dprox.penalties import Zero
from dprox.penalties.base import Penalty
from dprox.solvers.inner.gram import has_dependent_columns
from dprox.solvers.inner.kept import KeptColumns
from dprox.solvers.inner.precise import PreciseColumns
from dprox.solvers.outcome import Status
from dprox.solvers.problem.design import Design, Moments, Sums
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.goals import Goal
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import ColumnMoments
from dprox.solvers.problem.standardization import Standardization
from dprox.solvers.problem.task import Task, has_coordinate_form
from dprox.solvers.smooth import Evaluation

_TOL = 1e-10
# Enough to show that a minimum exists. Without one, each step adds about 1 to some margins.
_PRECISE_TOL, _PRECISE_STEPS = 1e-6, 25
_ANCHOR_DISTANCE = 0.1  # of a fold's margin scale: near enough for gradients to be almost linear


class NullModel(NamedTuple):
    """Each of these has one point for each fold, but for `anchors`, which has none or several."""

    null: Points  # the intercept alone
    origin: Points  # with the unpenalised columns
    anchors: Points
    null_sums: list[Sums] | None = None  # unless there was no need to take them
    # `IMPRECISE` if the unpenalised columns cancel, so that only the precise solver can fit them.
    status: Status = Status.CONVERGED

    @property
    def unbounded(self) -> bool:
        return self.status is Status.UNBOUNDED


def fit_null_model(design: Design, task: Task) -> NullModel:
    """Reads X only if some columns are not penalised."""
    rows, free = design.without_columns(), task.free(design.shape[1])
    null = _first_guess(rows, task)
    if not len(free) and not (task.fit_intercept and task.loss.iterates_intercept):
        return NullModel(null, null, null[:0])
    no_moments = Moments(np.empty(0), *np.empty((2, design.shares.shape[1], 0)))
    sums = list(rows.evaluate(task.loss, null))
    if task.fit_intercept and task.loss.iterates_intercept and not all(map(_is_level, sums)):
        null, _ = _fit_freely(rows, task, make_folds(rows, task, no_moments, null, sums), Zero())
        sums = list(rows.evaluate(task.loss, null))
    if not len(free):
        anchors = _anchors(task, make_folds(rows, task, no_moments, null, sums), null)
        return NullModel(null, null, anchors, sums)
    view = design.keep(free)
    folds = make_folds(view, task, view.sweep(ColumnMoments())[0], null, sums)
    origin, status = centre, _ = _fit_freely(view, task, folds, Zero())
    if not all(np.isfinite(task.penalty.restrict(free).value(coefs)) for coefs in origin.coefs):
        origin, status = _fit_freely(view, task, folds, task.penalty.restrict(free))
    design.drop_views()
    anchors = _anchors(task, folds, centre)
    return NullModel(null, origin.renumbered(free), anchors.renumbered(free), sums, status)


def make_folds(
    design: Design, task: Task, moments: Moments, origin: Points, null_sums: Iterable[Sums]
) -> list[Fold]:
    folds, varies = [], task.fit_intercept and task.loss.iterates_intercept
    constant = task.fit_intercept and design.targets.constant
    floor = 1e-13 * (1 + float(np.abs(design.target_shift).max())) if constant else 0.0
    for index, (shares, sums) in enumerate(zip(design.shares, null_sums, strict=True)):
        standard = Standardization.of(moments, shares, task.fit_intercept, task.standardize, varies)
        x = standard.encode(origin, index)
        excess = task.excess[index] if task.excess else 0.0
        whole = max(sums.value + excess, 0.0)
        null = min(abs(sums.value), whole)  # a loss with clipped targets can be negative
        folds.append(
            Fold(
                standard, x, null, sums.residual_rms, floor, sums.residual_norm16, (), excess, whole
            )
        )
    return folds


def anchored(folds: list[Fold], anchors: Points, sums: Iterator[Sums]) -> list[Fold]:
    """The folds with their anchors, given the sums at those points on all columns."""
    folds = list(folds)
    for index, (number, own) in enumerate(zip(anchors.folds, sums, strict=False)):
        fold = folds[number]
        x, slope = fold.standardization.encode(anchors, index), fold.standardization.gradient(own)
        # The same tangent, told by its height at zero: that point takes no memory.
        centring = float(np.abs(own.intercept_gradient).max())
        anchor = Evaluation(np.broadcast_to(0.0, x.shape), own.value - np.vdot(slope, x), slope)
        folds[number] = replace(
            fold,
            anchors=(*fold.anchors, anchor),
            residual_norm16=max(fold.residual_norm16, own.residual_norm16 + centring),
        )
    return folds


def _is_level(sums: Sums) -> bool:
    return bool(np.abs(sums.intercept_gradient).max() <= _TOL * sums.residual_rms < np.inf)


def _first_guess(rows: Design, task: Task) -> Points:
    """The mean target or its log-odds, which are often exact; else the best of a few guesses."""
    n_folds = len(rows.shares)

    def at(intercepts: Array) -> Points:
        folds = np.arange(len(intercepts)) % n_folds
        return Points(NO_COLUMNS, np.empty((len(folds), 0, task.width)), intercepts, folds)

    zeros = np.zeros((n_folds, task.width))
    if not (task.fit_intercept and task.loss.rowwise) or task.loss.coupled:
        return at(zeros)
    means = zeros + rows.targets.means(rows.shares)
    if task.loss.quadratic:
        return at(means)
    if task.loss.classifies:
        return at(np.where((means > 0) & (means < 1), logit(means), 0.0))
    guesses = np.stack([zeros, means, np.log(np.where(means > 0, means, 1.0))])
    values = [sums.value for sums in rows.evaluate(task.loss, at(np.concatenate(guesses)))]
    chosen = np.nan_to_num(np.reshape(values, (3, n_folds)), nan=np.inf).argmin(axis=0)
    return at(guesses[chosen, np.arange(n_folds)])


def _fit_freely(
    design: Design, task: Task, folds: list[Fold], constraint: Penalty
) -> tuple[Points, Status]:
    """The unpenalised fit of each fold, and its `NullModel.status`."""
    problem = Problem(task.loss, constraint, folds, _TOL, max_iter=200)
    goals = [Goal(index, 0.0) for index in range(len(folds))]
    columns = np.arange(design.shape[1])
    found = list(KeptColumns(design).solve(problem, goals, {}).values())
    unbounded = any(estimate.status is Status.UNBOUNDED for estimate in found)
    status = Status.UNBOUNDED if unbounded else Status.CONVERGED
    few = task.loss.rowwise and 1 < len(columns) <= design.limits.gram_columns() // task.width
    # Along the difference of two columns that nearly cancel, the loss only seems to be level.
    if few and has_coordinate_form(problem) and has_dependent_columns(design, folds[0]):
        brief = replace(problem, tol=_PRECISE_TOL, max_iter=_PRECISE_STEPS)
        precise = list(PreciseColumns(design).solve(brief, goals, {}).values())
        bounded = all(estimate.iterations < _PRECISE_STEPS for estimate in precise)
        if bounded and precise[0].value < found[0].value - _PRECISE_TOL * folds[0].null_objective:
            found, status = precise, Status.IMPRECISE
    return problem.points(goals, found).on(columns), status


def _anchors(task: Task, folds: list[Fold], centres: Points) -> Points:
    """A small step to each side of each fold's optimum, along every unpenalised coordinate.

    A coupled loss needs one side only, since a step in all classes at once changes nothing.
    """
    groups = []
    for index, fold in enumerate(folds):
        x, variance = fold.standardization.encode(centres, index), fold.standardization.variance
        lengths = np.append(variance, float(fold.standardization.intercept_varies))
        lengths[lengths > 0] = _ANCHOR_DISTANCE * fold.margin_scale / np.sqrt(lengths[lengths > 0])
        steps = np.diag(np.repeat(lengths, task.width))
        steps = steps[steps.any(axis=1)].reshape(-1, *x.shape)
        steps = steps if task.loss.coupled else np.concatenate([steps, -steps])
        groups.append(fold.standardization.decode(x + steps, index))
    return Points.joined(*groups)
