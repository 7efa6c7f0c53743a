"""The models without any penalised column, from which paths start and `tol` takes its scale."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from dprox.arrays import NO_COLUMNS, Array
from dprox.losses import Multinomial
from dprox.penalties import Zero
from dprox.solvers.anchors import Anchors, InterceptAnchors
from dprox.solvers.path.free_fit import TOL, FreeColumns
from dprox.solvers.problem.design import Design, Moments, Sums
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.requests import ColumnMoments
from dprox.solvers.problem.standardization import Standardization
from dprox.solvers.problem.task import Task


class NullModel(NamedTuple):
    """Each of these has one point for each fold, but for `anchors`, which has none or several."""

    null: Points  # the intercept alone
    origin: Points  # with the unpenalised columns
    anchors: Points
    null_sums: list[Sums] | None = None  # unless there was no need to take them
    needs_precision: bool = False  # these three are as in `FreeFit`
    unbounded: tuple[int, ...] = ()
    separating: Array = NO_COLUMNS
    anchor_sums: list[Sums] | None = None  # over the rows alone, if anchors share their slopes

    @property
    def visited(self) -> Points:
        """The anchors at which a pass must take the gradient."""
        if self.anchor_sums is None:
            return self.anchors
        return self.anchors[np.unique(self.anchors.folds, return_index=True)[1]]

    def anchor(self, folds: list[Fold], sums: Iterator[Sums]) -> list[Fold]:
        """The folds with their anchors, given the sums at the `visited` ones on all columns."""
        if self.anchor_sums is None:
            return anchored(folds, self.anchors, sums)
        alone = anchored(
            [f.restrict(NO_COLUMNS) for f in folds], self.anchors, iter(self.anchor_sums)
        )
        found = []
        for fold, own, visit in zip(folds, alone, sums, strict=True):
            heights = np.array([plane.value for plane in own.anchors])
            tilts = np.array([plane.gradient[-1] for plane in own.anchors])
            anchors = InterceptAnchors(heights, fold.standardization.gradient(visit), tilts)
            found.append(replace(fold, anchors=anchors, residual_norm16=own.residual_norm16))
        return found


def fit_null_model(design: Design, task: Task) -> NullModel:
    """Reads X only if some columns are not penalised."""
    rows, free = design.without_columns(), task.free(design.shape[1])
    null = _first_guess(rows, task)
    if not len(free) and not (task.fit_intercept and task.loss.iterates_intercept):
        return NullModel(null, null, null[:0])
    no_moments = Moments(np.empty(0), *np.empty((2, design.shares.shape[1], 0)))
    sums = list(rows.evaluate(task.loss, null))
    if task.fit_intercept and task.loss.iterates_intercept and not all(map(_is_level, sums)):
        alone = FreeColumns(rows, task, make_folds(rows, task, no_moments, null, sums))
        null = alone.fit(Zero()).points
        sums = list(rows.evaluate(task.loss, null))
    if not len(free):
        alone = FreeColumns(rows, task, make_folds(rows, task, no_moments, null, sums))
        anchors = alone.anchors(null)
        shared = (
            list(rows.evaluate(task.loss, anchors)) if _share_slopes(rows, task, null) else None
        )
        return NullModel(null, null, anchors, sums, anchor_sums=shared)
    view, constraint = design.keep(free), task.penalty.restrict(free)
    folds = make_folds(view, task, view.sweep(ColumnMoments())[0], null, sums)
    columns = FreeColumns(view, task, folds)
    fit = centre = columns.fit(Zero())
    if not all(np.isfinite(constraint.value(coefs)) for coefs in fit.points.coefs):
        fit = columns.fit(constraint)
    design.drop_views()
    # Without a minimum there is no gap. Those folds get no anchors, and stop when stationary.
    anchors = columns.anchors(centre.points, skipped=fit.unbounded).renumbered(free)
    verdicts = fit.needs_precision, fit.unbounded, free[fit.separating]
    return NullModel(null, fit.points.renumbered(free), anchors, sums, *verdicts)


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
    for number, run in groupby(enumerate(anchors.folds.tolist()), lambda pair: pair[1]):
        fold, indices = folds[number], [index for index, _ in run]
        heights, slopes = np.empty(len(indices)), np.empty((len(indices), *fold.origin.shape))
        norm16, standard = fold.residual_norm16, fold.standardization
        for k, (index, own) in enumerate(zip(indices, sums, strict=False)):
            slopes[k] = standard.gradient(own)
            heights[k] = own.value - np.vdot(slopes[k], standard.encode(anchors, index))
            norm16 = max(norm16, own.residual_norm16 + np.abs(own.intercept_gradient).max())
        folds[number] = replace(fold, anchors=Anchors(heights, slopes), residual_norm16=norm16)
    return folds


def _share_slopes(rows: Design, task: Task, null: Points) -> bool:
    """Whether the columns have the same gradient at any intercept.

    Without offsets, an intercept changes all rows' derivatives alike, which no centred column sees.
    """
    if not (task.fit_intercept and type(task.loss) is Multinomial):
        return False
    zero = replace(null[:1], intercepts=np.zeros((1, task.width)))
    return not rows.sum_rows(_margin_sizes, zero).any()


def _margin_sizes(target: Array, margin: Array) -> Array:
    return np.abs(margin).sum(axis=-1, keepdims=True)


def _is_level(sums: Sums) -> bool:
    return bool(np.abs(sums.intercept_gradient).max() <= TOL * sums.residual_rms < np.inf)


def _first_guess(rows: Design, task: Task) -> Points:
    """The mean target or its log-odds, which are often exact; else the best of a few guesses."""
    n_folds = len(rows.shares)

    def at(intercepts: Array) -> Points:
        folds = np.arange(len(intercepts)) % n_folds
        return Points(NO_COLUMNS, np.empty((len(folds), 0, task.width)), intercepts, folds)

    zeros = np.zeros((n_folds, task.width))
    if not (task.fit_intercept and task.loss.rowwise):
        return at(zeros)

    def best(*guesses: Array) -> Points:
        values = [sums.value for sums in rows.evaluate(task.loss, at(np.concatenate(guesses)))]
        chosen = np.nan_to_num(np.reshape(values, (-1, n_folds)), nan=np.inf).argmin(axis=0)
        return at(np.stack(guesses)[chosen, np.arange(n_folds)])

    if task.loss.coupled:  # without offsets, the gradient at zero gives the classes' shares
        slopes = [sums.intercept_gradient for sums in rows.evaluate(task.loss, at(zeros))]
        shares = 1 / task.width - np.array(slopes)
        logs = np.log(np.where((shares > TOL).all(axis=1, keepdims=True), shares, 1.0))
        return best(logs - logs.mean(axis=1, keepdims=True), zeros)
    means = zeros + rows.targets.means(rows.shares)
    if task.loss.quadratic:
        return at(means)
    if task.loss.classifies:
        return at(np.where((means > 0) & (means < 1), logit(means), 0.0))
    return best(zeros, means, np.log(np.where(means > 0, means, 1.0)))
