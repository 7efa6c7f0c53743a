"""The first pass: column statistics, the finite check, and the gradient that ranks the columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.penalties.common import zeroing_strength
from dprox.solvers.inner.gram import Gram
from dprox.solvers.path.null_model import NullModel, make_folds
from dprox.solvers.problem.data_smooth import DataSmooth
from dprox.solvers.problem.design import Design, Moments, Sums
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import ColumnMoments, Gradients, Request
from dprox.solvers.problem.rounding import Exposure, over_thresholds, second_largest
from dprox.solvers.problem.task import Grid, Task

_RIDGE_HEADROOM = 1e3  # a penalty that zeroes nothing gets the grid of an l1 ratio of 1 over this
_HARMLESS = 1e4  # a gradient over its threshold, up to which a rough `Exposure` costs nothing
_MOST_MOVES = 4  # of an anchor
_NO_SIGNAL_ALPHA = 1e-12  # the top of the grid when no column is related to the target


class FirstPass(NamedTuple):
    problem: Problem
    alphas: Array
    gradients: list[Array]  # of fold 0, at the probes if there were any, else at its origin
    reach: float = 0.0  # the alpha at which a sample expects cross-validation to end; 0 if unknown

    def scores(self, gradient: Array) -> Array:
        return self.problem.scores(self.alphas[-1], gradient)


def first_pass(
    design: Design,
    task: Task,
    null_model: NullModel,
    alphas: Array | Grid,
    probes: Points | None = None,
    others: Sequence[Request] = (),
) -> tuple[FirstPass, list[Any]]:
    """Also gives the answers to other requests, which the same pass serves."""
    origin = null_model.origin[: int(isinstance(alphas, Grid) or not probes)]
    points = Points.joined(null_model.visited, origin, probes or origin[:0])
    null_sums = null_model.null_sums or design.without_columns().evaluate(
        task.loss, null_model.null
    )
    requests = [ColumnMoments(), *others]
    sums, (moments, *answers) = design.evaluate_with(Gradients(task.loss, points), requests)
    first = _posed(design, task, null_model, alphas, moments, null_sums, sums)
    return first._replace(gradients=first.gradients[len(origin) :] or first.gradients), answers


def from_gram(gram: Gram, task: Task, null_model: NullModel, alphas: Array | Grid) -> FirstPass:
    """The Gram matrix of all columns tells all that a first pass would."""
    sums = gram.evaluate(Points.joined(null_model.anchors, null_model.origin[:1]))
    null_sums = null_model.null_sums or gram.evaluate(null_model.null)
    return _posed(gram.design, task, null_model, alphas, gram.moments(), null_sums, sums)


def _posed(
    design: Design,
    task: Task,
    null_model: NullModel,
    alphas: Array | Grid,
    moments: Moments,
    null_sums: Iterable[Sums],
    sums: Iterator[Sums],
) -> FirstPass:
    """`sums` has those at the anchors, and then those whose gradients are wanted."""
    folds = make_folds(design, task, moments, null_model.origin, null_sums)
    folds = null_model.anchor(folds, islice(sums, len(null_model.visited)))
    problem = Problem(task.loss, task.penalty, folds, task.tol, task.max_iter)
    gradients = [folds[0].standardization.gradient(own) for own in sums]
    if not task.loss.quadratic:
        folds = [_sloping(design, problem, k, null_model.anchors) for k in range(len(folds))]
        problem = replace(problem, folds=folds)
    if isinstance(alphas, Grid):
        top = alphas.headroom * largest_alpha(problem, gradients[0])
        alphas = top * np.geomspace(1, alphas.eps, alphas.count)
    if len(positive := alphas[alphas > 0]):
        problem = replace(problem, folds=[exposed(problem, f, positive[-1]) for f in problem.folds])
    return FirstPass(problem, alphas, gradients)


def exposed(problem: Problem, fold: Fold, alpha: float) -> Fold:
    penalty, standard = problem.penalty_at(alpha), fold.standardization

    def ratios(sizes: Array) -> Array:
        sizes = sizes * (standard.variance > 0)
        return over_thresholds(penalty, sizes, problem.width, fold.null_objective)

    largest = ratios(np.maximum(standard.extent, standard.magnitude)).max()
    if largest * fold.residual_rms < _HARMLESS:
        return replace(fold, exposure=Exposure(alpha * largest, alpha * largest))
    own = (alpha * second_largest(ratios(sizes)) for sizes in (standard.extent, standard.magnitude))
    return replace(fold, exposure=Exposure(*own))


def _sloping(design: Design, problem: Problem, number: int, places: Points) -> Fold:
    """A fold with its anchors moved out of any flat region, as of the hinge on equal classes."""
    fold, smooth = problem.folds[number], DataSmooth(design, problem, number)
    own, anchors = np.flatnonzero(places.folds == number).tolist(), list(fold.anchors)
    centre = sum(
        (fold.standardization.encode(places, index) / len(own) for index in own), np.zeros(())
    )
    moved = False
    for k, index in enumerate(own):
        step = fold.standardization.encode(places, index) - centre
        for _ in range(0 if fold.gap_floor else _MOST_MOVES):
            if abs(np.vdot(anchors[k].gradient, step)) >= 1e-9 * fold.null_objective:
                break
            step, moved = 3 * step, True
            (anchors[k],) = smooth([centre + step])
    return replace(fold, anchors=tuple(anchors)) if moved else fold


def largest_alpha(problem: Problem, gradient: Array) -> float:
    """The least alpha at which every penalised coefficient is zero, given the origin's gradient."""
    penalty, steepest = problem.penalty_at(1.0), float(np.abs(gradient[:-1]).max())
    if problem.folds[0].gap_floor or not steepest:
        return _NO_SIGNAL_ALPHA
    if (scores := penalty.entry_strength(-gradient)) is not None:
        # Where bounds hold every column at zero, any alpha will do that has the data's scale.
        return float(scores[np.isfinite(scores)].max(initial=0.0)) or steepest
    faint = 1e-9 * steepest  # a norm's dual ball gives the answer, however small
    shrink = penalty.dual_scale(-gradient / faint)
    if 0 < shrink < 1:
        return faint / shrink
    downhill = np.vstack([-gradient[:-1], np.zeros_like(gradient[:1])])
    return zeroing_strength(penalty, downhill) or _RIDGE_HEADROOM * steepest
