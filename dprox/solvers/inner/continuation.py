"""Solving goal after goal, each from the solutions before it on its fold's path."""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import Penalty
from dprox.solvers.fista import fista
from dprox.solvers.loop import State, run
from dprox.solvers.metric import Metric
from dprox.solvers.outcome import Certificate, Record, Status
from dprox.solvers.problem.data_smooth import DataSmooth
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.goals import Estimate, Goal, Starts, by_fold
from dprox.solvers.problem.problem import Problem
from dprox.solvers.smooth import Evaluation, Smooth

Algorithm = Callable[[Penalty, Array], Iterator[State]]  # from a penalty and a starting point
GoalSolver = Callable[[Goal, Array, int], Estimate]  # from a start, within so many iterations
_CLOSE = 0.2  # alphas within this share of each other have much the same solution


class _PathPoint(NamedTuple):
    alpha: float
    given: Array | None
    x: Array


class Continuation:
    """Gives the goals of one fold their starts, in order, after any that are `closed`."""

    def __init__(self, problem: Problem, starts: Starts, closed: Starts | None = None) -> None:
        self._problem, self._starts, self._begun = problem, starts, False
        last = sorted((closed or {}).items(), key=lambda pair: -pair[0].alpha)[-2:]
        self._solved = [
            _PathPoint(goal.alpha, None, e.padded(problem.n_columns)) for goal, e in last
        ]

    def start(self, goal: Goal) -> tuple[Array, int]:
        """The point to start from, and the iterations that the goal has left."""
        given, spent = self._given(goal)
        solved = self._solved if given is None or self._begun else []
        return _predict(self._problem, goal, given, solved), max(self._problem.max_iter - spent, 1)

    def record(self, goal: Goal, found: Estimate) -> Estimate:
        """The goal's estimate, with its iterations counted from its first start."""
        (given, spent), self._begun = self._given(goal), True
        self._solved = [*self._solved[-1:], _PathPoint(goal.alpha, given, found.x)]
        return found._replace(iterations=spent + max(found.iterations, 1))

    def _given(self, goal: Goal) -> tuple[Array | None, int]:
        start = self._starts.get(goal)
        return (start.padded(self._problem.n_columns), start.iterations) if start else (None, 0)


def along_paths(
    problem: Problem,
    goals: Sequence[Goal],
    starts: Starts,
    solver_for: Callable[[int], GoalSolver],
    closed: Starts | None = None,
) -> Iterator[tuple[Goal, Estimate]]:
    """Solve the goals, after those `closed`."""
    for fold, path in by_fold(goals).items():
        before = {goal: found for goal, found in (closed or {}).items() if goal.fold == fold}
        solve, continuation = solver_for(fold), Continuation(problem, starts, before)
        for goal in path:
            yield goal, continuation.record(goal, solve(goal, *continuation.start(goal)))


def nearest_start(goal: Goal, starts: Starts) -> Estimate | None:
    """The goal's own start, or else that of the nearest alpha in its fold."""
    others = [other for other in starts if other.fold == goal.fold]
    if goal in starts or not others:
        return starts.get(goal)
    nearest = min(others, key=lambda other: abs(other.alpha - goal.alpha))
    return starts[nearest]._replace(iterations=0)


def _predict(problem: Problem, goal: Goal, given: Array | None, solved: list[_PathPoint]) -> Array:
    """The best guess from the goal's own earlier solution and those just found before it."""
    if not solved:
        return problem.folds[goal.fold].origin if given is None else given
    earlier, last = solved[0], solved[-1]
    stride, last_stride = last.alpha - goal.alpha, earlier.alpha - last.alpha
    if not problem.penalty.convex:
        return last.x if given is None else given
    if given is not None and last.given is not None and stride < _CLOSE * goal.alpha:
        return moved_within_signs(given, last.x - last.given, entering=last.given == 0)
    if 0 < stride <= 1.5 * last_stride and (given is None or stride < _CLOSE * goal.alpha):
        # A Lasso's path is straight between breakpoints.
        return moved_within_signs(last.x, (last.x - earlier.x) * (stride / last_stride))
    return last.x if given is None else given


def moved_within_signs(x: Array, move: Array, entering: Array | bool = False) -> Array:
    """`x + move`, but no coefficient changes sign, and only those `entering` leave zero."""
    moved = x + move
    allowed = (moved * x > 0) | ((x == 0) & entering)
    moved[:-1] *= allowed[:-1]
    return moved


def feasible(problem: Problem, goal: Goal, penalty: Penalty, x: Array) -> Array:
    if np.isfinite(penalty.value(x)):
        return x
    return Metric(penalty, x, problem.folds[goal.fold].scaling).feasible(x)


def safe_start(fold: Fold, penalty: Penalty, last: Evaluation | None) -> tuple[Array, float]:
    """A known point, and the objective above which an extrapolated start has gone astray."""
    known = [(fold.origin, 2 * fold.null_objective + fold.gap_floor)]
    if last is not None:
        known.append((last.x, 2 * abs(last.value + penalty.value(last.x))))
    return min(known, key=lambda pair: pair[1])


def by_fista(problem: Problem, fold: int, smooth: DataSmooth) -> GoalSolver:
    return data_solver(problem, smooth, partial(fista, smooth, scaling=problem.folds[fold].scaling))


def data_solver(
    problem: Problem,
    smooth: DataSmooth,
    algorithm: Algorithm,
    report: Callable[[Record], None] | None = None,
    **run_options: Any,
) -> GoalSolver:
    """Runs an algorithm that reads the data until its point is certified."""
    columns, last = np.arange(problem.n_columns), None

    def solve(goal: Goal, x: Array, max_iter: int) -> Estimate:
        nonlocal last
        penalty, last_two = problem.penalty_at(goal.alpha, goal.fold), [x, x]

        def states() -> Generator[State, None, Any]:
            safe, ceiling = safe_start(problem.folds[goal.fold], penalty, last)
            first = next(found := algorithm(penalty, feasible(problem, goal, penalty, x)))
            if first.point.value + penalty.value(first.point.x) <= ceiling or x is safe:
                yield first
                return (yield from found)
            return (yield from algorithm(penalty, feasible(problem, goal, penalty, safe)))

        def follow(record: Record, state: State) -> None:
            if state.point.x is not last_two[1]:
                last_two[:] = last_two[1], state.point.x
            proof = Certificate(record.objective, record.gap, record.stationarity, False)
            so_far = Estimate(
                columns, state.point.x, certificate=proof, iterations=record.iteration
            )
            problem.note(goal, so_far)
            if report:
                report(record)

        outcome = run(
            states(),
            lambda state: problem.certify(goal, penalty, state.point, state.slack),
            max_iter=max_iter,
            callback=follow,
            **run_options,
        )
        point, verdict = outcome.state.point, (outcome.certificate, outcome.status, outcome.n_iter)
        last = point if outcome.status is Status.CONVERGED else None
        found = Estimate(columns, *point, smooth.sums(point.x).part_losses, *verdict)
        return with_recession(problem, goal, smooth, found, last_two[0])

    return solve


def with_recession(
    problem: Problem, goal: Goal, smooth: Smooth, found: Estimate, before: Array
) -> Estimate:
    """The estimate, marked as unbounded if the objective levels off ahead of it.

    It must then rise behind. Along columns that cancel, it slopes alike on both sides.
    """
    x, fold = found.x, problem.folds[goal.fold]
    if goal.alpha or problem.loss.quadratic or not x[:-1].any() or fold.gap_floor or fold.excess:
        return found
    deviations = np.sqrt(np.append(fold.standardization.variance, 1.0))[:, None]
    distance = max(float(np.linalg.norm(deviations * x)), 10 * fold.margin_scale)
    lengths = [(way, np.linalg.norm(deviations * way)) for way in (x, x - before)]
    ways = [way * (distance / length) for way, length in lengths if length > 0]
    penalty = problem.penalty_at(goal.alpha, goal.fold)
    points = smooth([x, *(x + side * way for way in ways for side in (1, -1))])
    here, *others = (point.value + penalty.value(point.x) for point in points)
    ahead, behind = np.reshape(others, (-1, 2)).T - here
    level = 1e-7 * fold.null_objective
    slopes = np.array([np.vdot(p.gradient, way) for p, way in zip(points[1::2], ways, strict=True)])
    if not ((np.maximum(ahead, slopes) <= level) & (behind > np.maximum(-4 * ahead, level))).any():
        return found
    proof = found.certificate and found.certificate._replace(converged=False)
    return found._replace(certificate=proof, status=Status.UNBOUNDED)
