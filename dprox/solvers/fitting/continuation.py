"""Solving goal after goal, each from the solutions before it on its fold's path."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import Penalty
from dprox.solvers.fitting.data_smooth import DataSmooth
from dprox.solvers.fitting.problem import Estimate, Goal, Problem, by_fold
from dprox.solvers.loop import State, run
from dprox.solvers.metric import Metric
from dprox.solvers.outcome import Certificate, Record, Status
from dprox.solvers.smooth import Evaluation

Starts = dict[Goal, Estimate]
Algorithm = Callable[[Penalty, Array], Iterator[State]]  # from a penalty and a starting point
Solver = Callable[[Goal, Array, int], Estimate]  # from a start, within so many iterations
_CLOSE = 0.2  # alphas within this share of each other have much the same solution


def along_paths(
    problem: Problem,
    goals: Sequence[Goal],
    starts: Starts,
    solver_for: Callable[[int], Solver],
    closed: Starts | None = None,
) -> Iterator[tuple[Goal, Estimate]]:
    """Solve the goals, after those `closed`."""
    for fold, own_goals in by_fold(goals).items():
        solve, solved = solver_for(fold), _last_closed(problem, closed or {}, fold)
        for position, goal in enumerate(own_goals):
            start = starts.get(goal)
            given, spent = (
                (start.padded(problem.n_columns), start.iterations) if start else (None, 0)
            )
            x = _predict(problem, goal, given, [] if start and position == 0 else solved)
            estimate = solve(goal, x, max(problem.max_iter - spent, 1))
            solved = [*solved[-1:], _Solved(goal.alpha, given, estimate.x)]
            yield goal, estimate._replace(iterations=spent + max(estimate.iterations, 1))


class _Solved(NamedTuple):
    alpha: float
    given: Array | None
    x: Array


def _last_closed(problem: Problem, closed: Starts, fold: int) -> list[_Solved]:
    goals = sorted((goal for goal in closed if goal.fold == fold), reverse=True)[-2:]
    return [_Solved(goal.alpha, None, closed[goal].padded(problem.n_columns)) for goal in goals]


def _predict(problem: Problem, goal: Goal, given: Array | None, solved: list[_Solved]) -> Array:
    """The best guess from the goal's own earlier solution and those just found before it."""
    if not solved:
        return problem.folds[goal.fold].origin if given is None else given
    earlier, last = solved[0], solved[-1]
    stride, last_stride = last.alpha - goal.alpha, earlier.alpha - last.alpha
    if not problem.penalty.convex:
        return last.x if given is None else given
    if given is not None and last.given is not None and stride < _CLOSE * goal.alpha:
        return _moved(given, last.x - last.given, entering=last.given == 0)
    if 0 < stride <= 1.5 * last_stride and (given is None or stride < _CLOSE * goal.alpha):
        return _moved(last.x, (last.x - earlier.x) * (stride / last_stride))  # exact between knots
    return last.x if given is None else given


def _moved(x: Array, move: Array, entering: Array | bool = False) -> Array:
    """`x + move`, but no coefficient changes sign, and only those `entering` leave zero."""
    moved = x + move
    allowed = (moved * x > 0) | ((x == 0) & entering)
    moved[:-1] *= allowed[:-1]
    return moved


def feasible(problem: Problem, goal: Goal, penalty: Penalty, x: Array) -> Array:
    if np.isfinite(penalty.value(x)):
        return x
    return Metric(penalty, x, problem.folds[goal.fold].scaling).feasible(x)


def data_solver(
    problem: Problem,
    smooth: DataSmooth,
    algorithm: Algorithm,
    report: Callable[[Record], None] | None = None,
    **run_options: Any,
) -> Solver:
    """Runs an algorithm that reads the data until its point is certified."""
    columns, last = np.arange(problem.n_columns), list[Evaluation]()

    def solve(goal: Goal, x: Array, max_iter: int) -> Estimate:
        penalty, trail = problem.penalty_at(goal.alpha), [x, x]

        def follow(record: Record, state: State) -> None:
            if state.point.x is not trail[1]:
                trail[:] = trail[1], state.point.x
            proof = Certificate(record.objective, record.gap, record.stationarity, False)
            so_far = Estimate(
                columns, state.point.x, certificate=proof, iterations=record.iteration
            )
            problem.note(goal, so_far)
            if report:
                report(record)

        def states() -> Generator[State, None, Any]:
            """From x, unless an extrapolation has made that far worse than a known point."""
            fold = problem.folds[goal.fold]
            known = [(fold.origin, 2 * fold.null_objective + fold.gap_floor)]
            known += [(point.x, 2 * abs(point.value + penalty.value(point.x))) for point in last]
            safe, ceiling = min(known, key=lambda pair: pair[1])
            first = next(found := algorithm(penalty, feasible(problem, goal, penalty, x)))
            if first.point.value + penalty.value(first.point.x) <= ceiling or x is safe:
                yield first
                return (yield from found)
            return (yield from algorithm(penalty, feasible(problem, goal, penalty, safe)))

        outcome = run(
            states(),
            lambda state: problem.certify(goal, penalty, state.point, state.slack),
            max_iter=max_iter,
            callback=follow,
            **run_options,
        )
        point, status, certificate = outcome.state.point, outcome.status, outcome.certificate
        last[:] = [point] * (status is Status.CONVERGED)
        if status in (Status.STALLED, Status.NON_FINITE):
            problem.suspect_rounding(problem.folds[goal.fold], penalty)
        losses = smooth.sums(point.x).part_losses
        if goal.alpha == 0 and _recedes(problem, goal, smooth, penalty, trail):
            status, certificate = Status.UNBOUNDED, certificate._replace(converged=False)
        return Estimate(columns, *point, losses, certificate, status, outcome.n_iter)

    return solve


def _recedes(
    problem: Problem, goal: Goal, smooth: DataSmooth, penalty: Penalty, trail: list[Array]
) -> bool:
    """Whether the objective is no higher far ahead, as when it falls for ever."""
    before, x = trail
    fold = problem.folds[goal.fold]
    if problem.loss.quadratic or not x[:-1].any() or fold.gap_floor or fold.excess:
        return False
    spreads = np.sqrt(np.append(fold.frame.variance, 1.0))[:, None]
    distance = max(float(np.linalg.norm(spreads * x)), 10 * fold.reach)
    lengths = [(way, np.linalg.norm(spreads * way)) for way in (x, x - before)]
    far = [x + way * (distance / length) for way, length in lengths if length > 0]
    here, *ahead = (point.value + penalty.value(point.x) for point in smooth([x, *far]))
    return any(objective <= here + 1e-7 * fold.null_objective for objective in ahead)
