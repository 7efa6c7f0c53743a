"""The first pass: column statistics, the finite check, and the gradient that ranks the columns."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.penalties.common import zeroing_strength
from dprox.solvers.fitting.baseline import Baseline, Task, anchored, make_folds
from dprox.solvers.fitting.data_smooth import DataSmooth
from dprox.solvers.fitting.design import Design, Moments, Points
from dprox.solvers.fitting.problem import Fold, Problem
from dprox.solvers.fitting.rounding import Exposure, over_thresholds, second_largest
from dprox.solvers.restricted.gram import Gram

_RIDGE_REACH = 1e3  # a penalty that zeroes nothing gets the grid of an elastic net this close to it
_MOST_STRETCHES = 4
_NO_SIGNAL_ALPHA = 1e-12  # the top of the grid when no column is related to the target


class Grid(NamedTuple):
    """`count` alphas, evenly spaced in log from the largest useful one down to `eps` times it."""

    count: int  # type: ignore[assignment]
    eps: float
    headroom: float = 1.0  # multiplies them all


class Survey(NamedTuple):
    problem: Problem
    alphas: Array
    gradients: list[Array]  # of fold 0, at the probes if there were any, else at its origin

    def ranking(self, gradient: Array) -> Array:
        return self.problem.pulls(self.alphas[-1], gradient)


def survey(
    design: Design,
    task: Task,
    baseline: Baseline,
    alphas: Array | Grid,
    probes: Points | None = None,
    gram: Gram | None = None,
) -> Survey:
    """Other requests made of the design ride along. The Gram matrix of all columns says it all."""
    origin = baseline.origin[: int(isinstance(alphas, Grid) or not probes)]
    points = Points.joined(baseline.anchors, origin, probes or origin[:0])
    moments: Callable[[], Moments]
    if gram:
        moments, sums = gram.moments, gram.evaluate(points)
        null_sums = gram.evaluate(baseline.null)
    else:
        moments, sums = design.moments(), design.evaluate(task.loss, points)
        rows = design.restrict(NO_COLUMNS)()
        null_sums = rows.evaluate(task.loss, baseline.null)
    sums = chain([next(sums)], sums)  # makes the pass, with all that was requested aboard
    folds = make_folds(design, task, moments(), baseline.origin, baseline.null_sums or null_sums)
    folds = anchored(folds, baseline.anchors, islice(sums, len(baseline.anchors)))
    problem = Problem(task.loss, task.penalty, folds, task.tol, task.max_iter)
    gradients = [folds[0].frame.gradient(own) for own in sums]
    if not task.loss.quadratic:
        folds = [_sloping(design, problem, k, baseline.anchors) for k in range(len(folds))]
        problem = replace(problem, folds=folds)
    if isinstance(alphas, Grid):
        top = alphas.headroom * largest_alpha(problem, gradients[0])
        alphas = top * np.geomspace(1, alphas.eps, alphas.count)
    if len(positive := alphas[alphas > 0]):
        problem = replace(
            problem, folds=[_exposed(problem, f, positive[-1]) for f in problem.folds]
        )
    return Survey(problem, alphas, gradients[len(origin) :] or gradients)


def _exposed(problem: Problem, fold: Fold, alpha: float) -> Fold:
    penalty, frame = problem.penalty_at(alpha), fold.frame
    ratios = (
        over_thresholds(penalty, sizes * (frame.variance > 0), problem.width, fold.null_objective)
        for sizes in (frame.extent, frame.magnitude)
    )
    return replace(fold, exposure=Exposure(*(alpha * second_largest(own) for own in ratios)))


def _sloping(design: Design, problem: Problem, number: int, places: Points) -> Fold:
    """A fold with its anchors moved out of any level stretch, as of the hinge on equal classes."""
    fold, smooth = problem.folds[number], DataSmooth(design, problem, number)
    own, anchors = np.flatnonzero(places.folds == number).tolist(), list(fold.anchors)
    centre = sum((fold.frame.encode(places, index) / len(own) for index in own), np.zeros(()))
    for k, index in enumerate(own):
        step = fold.frame.encode(places, index) - centre
        for _ in range(0 if fold.gap_floor else _MOST_STRETCHES):
            if abs(np.vdot(anchors[k].gradient, step)) >= 1e-9 * fold.null_objective:
                break
            step *= 3
            (anchors[k],) = smooth([centre + step])
    return replace(fold, anchors=tuple(anchors))


def largest_alpha(problem: Problem, gradient: Array) -> float:
    """The least alpha at which every penalised coefficient is zero, given the origin's gradient."""
    penalty, steepest = problem.penalty_at(1.0), float(np.abs(gradient[:-1]).max())
    if problem.folds[0].gap_floor or not steepest:
        return _NO_SIGNAL_ALPHA
    if (pulls := penalty.entry_strength(-gradient)) is not None:
        return float(pulls[np.isfinite(pulls)].max(initial=0.0)) or _NO_SIGNAL_ALPHA
    faint = 1e-9 * steepest  # a norm's dual ball gives the answer, however small
    shrink = penalty.dual_scale(-gradient / faint)
    if 0 < shrink < 1:
        return faint / shrink
    pull = np.vstack([-gradient[:-1], np.zeros_like(gradient[:1])])
    return zeroing_strength(penalty, pull) or _RIDGE_REACH * steepest
