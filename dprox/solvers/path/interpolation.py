"""Which least-squares solutions of a path need their gradient taken, and which follow from those.

Between two checked solutions, a third one's residual is their average plus a small remainder.
A column's KKT score there is at most the larger of its two plus, by the Cauchy-Schwarz inequality,
its deviation times that of the remainder. The gradients on the working set give the latter.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.solvers.problem.goals import Estimate, Goal
from dprox.solvers.problem.problem import Problem

_FEWEST_GOALS = 12
_ROUNDING = 1e-11  # of a squared remainder, relative to the products that it is a difference of


class Segment(NamedTuple):
    """The goals after one checked alpha, up to and with the next."""

    between: Sequence[Goal]
    end: Goal
    slack: float  # the largest remainder among those between, over its alpha


def segments(
    problem: Problem, path: Sequence[Goal], estimates: Sequence[Estimate], room: Array | None
) -> list[Segment]:
    """Cut one fold's path so that remainders add at most `room` to the scores outside the set."""
    if room is None or not _interpolates(problem, path, estimates):
        return [Segment((), goal, 0.0) for goal in path]
    used = np.delete(sensitivities(problem, path[0].fold) / room, estimates[0].columns)
    allowed = 1 / (used.max(initial=0.0) or 1.0)
    xs = np.array([estimate.x.ravel() for estimate in estimates])
    gradients = np.array([estimate.gradient for estimate in estimates]).reshape(xs.shape)
    products, alphas = (xs - xs[-1]) @ (gradients - gradients[-1]).T, np.array(path)[:, 1]

    def cut(first: int, last: int) -> Iterator[Segment]:
        slacks = _remainders(products, alphas, first, last) / alphas[first + 1 : last]
        if (worst := slacks.max(initial=0.0)) <= allowed or not len(slacks):
            yield Segment(path[first + 1 : last], path[last], worst)
        else:
            middle = first + 1 + int(slacks.argmax())
            yield from cut(first, middle)
            yield from cut(middle, last)

    return [Segment((), path[0], 0.0), *cut(0, len(path) - 1)]


def sensitivities(problem: Problem, fold: int) -> Array:
    """The most that a unit of slack adds to each column's KKT score."""
    return problem.largest_scores(1.0, np.sqrt(problem.folds[fold].standardization.variance))


def _interpolates(problem: Problem, path: Sequence[Goal], estimates: Sequence[Estimate]) -> bool:
    """Anchors would bring their own gradients into a certificate."""
    if len(path) < _FEWEST_GOALS or not problem.loss.quadratic:
        return False
    proved = all(e.certificate and e.certificate.gap is not None for e in estimates)
    one_set = all(np.array_equal(e.columns, estimates[0].columns) for e in estimates)
    return proved and one_set and path[-1].alpha > 0 and not problem.folds[path[0].fold].anchors


def _remainders(products: Array, alphas: Array, first: int, last: int) -> Array:
    """The root mean square of each residual between two others, less their average there."""
    own = products[first : last + 1, first : last + 1]
    mixes = np.eye(len(own))[1:-1]
    mixes[:, 0] = (alphas[last] - alphas[first + 1 : last]) / (alphas[first] - alphas[last])
    mixes[:, -1] = -1 - mixes[:, 0]
    return np.sqrt(np.abs(((mixes @ own) * mixes).sum(axis=1)) + _ROUNDING * np.abs(own).max())
