"""The paths of several folds, an alpha at a time, so that each pass serves them all."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from dprox.solvers.inner import newton
from dprox.solvers.inner.continuation import Continuation
from dprox.solvers.inner.lockstep import together
from dprox.solvers.kinked import near_rows
from dprox.solvers.kinked.near_rows import NearRows, RowAccess
from dprox.solvers.kinked.smoothing import AtWidth, Smoothing
from dprox.solvers.outcome import Record
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Estimate, Goal, Starts, by_fold, of_fold
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import Gradients

_VECTORS = 8  # as long as the data, which a fold keeps; twice as many while it is being solved


class KinkedPaths:
    """Solves goals by `Smoothing`, with as many folds at once as the memory allows."""

    def __init__(
        self,
        design: Design,
        access: RowAccess | None,
        problem: Problem,
        report: Callable[[Record], None],
    ) -> None:
        def solver(fold: int) -> Smoothing:
            suits = access is not None and NearRows.suit(design, problem, fold)
            finish = NearRows(access, problem, fold) if access and suits else None
            return Smoothing(design, problem, fold, report, finish)

        self._design, self._access, self._problem = design, access, problem
        (n_rows, n_columns), limits, n_folds = design.shape, design.limits, len(problem.folds)
        side = min((n_columns + 1) * problem.width, limits.gram_columns())  # of a Hessian
        # Unlike a Hessian, the vectors are not copied for each thread.
        slots = limits.matrix_entries // (2 * _VECTORS * n_rows * problem.width)
        # A fold that is not kept must smooth again, so keeping all comes before solving many.
        at_once = slots - n_folds if slots > n_folds else slots // 2
        self._at_once = max(min(at_once, limits.hessian_entries // side**2), 1)
        self._solver = lru_cache(max(slots - self._at_once, 1))(solver)

    def __call__(
        self, goals: Sequence[Goal], starts: Starts, closed: Starts
    ) -> Iterator[tuple[Goal, Estimate]]:
        folds = list(by_fold(goals))
        for first in range(0, len(folds), self._at_once):
            solvers = {fold: self._solver(fold) for fold in folds[first : first + self._at_once]}
            paths = {k: Continuation(self._problem, starts, of_fold(closed, k)) for k in solvers}
            for alpha in sorted({goal.alpha for goal in goals}, reverse=True):
                due = [goal for goal in goals if goal.alpha == alpha and goal.fold in solvers]
                solving = [solvers[g.fold].solve(g, *paths[g.fold].start(g)) for g in due]
                for goal, found in zip(due, together(solving, self._reply), strict=True):
                    yield goal, paths[goal.fold].record(goal, found)

    def _reply(self, asked: list[AtWidth | near_rows.Question]) -> list[Any]:
        """A pass for the sums at all widths, one for the margins, and a fetch of rows."""
        sums = _sums(self._design, [own for own in asked if isinstance(own, AtWidth)])
        others = [own for own in asked if not isinstance(own, AtWidth)]
        rows = iter(near_rows.reply(self._access, others) if self._access else ())
        return [
            [next(sums[own.width]) for _ in own.questions]
            if isinstance(own, AtWidth)
            else next(rows)
            for own in asked
        ]


def _sums(design: Design, asked: list[AtWidth]) -> dict[float, Iterator[Any]]:
    """For each width, what `newton.reply` gives. One pass serves all, if their points fit."""
    losses = {own.width: own.loss for own in asked}
    questions = {w: [q for own in asked if own.width == w for q in own.questions] for w in losses}
    points = {w: [q.point for q in own if q.point] for w, own in questions.items()}
    gradients = {w: Gradients(losses[w], Points.joined(*own)) for w, own in points.items() if own}
    count = sum(map(len, points.values()))
    if len(losses) < 2 or any(count > design.points_per_pass(own) for own in gradients.values()):
        return {w: iter(newton.reply(design, losses[w], own)) for w, own in questions.items()}
    hessians = [q.hessian for q in chain(*questions.values()) if q.hessian]
    answers = iter(design.sweep(*gradients.values(), *hessians))
    sums = {w: iter(next(answers)) for w in gradients}
    return {
        w: iter([(q.point and next(sums[w]), q.hessian and next(answers)) for q in own])
        for w, own in questions.items()
    }
