"""The subproblem on tall sparse columns that are too many for a Hessian, and too long to fetch.

Gradients are exact, from passes that the folds share. The Hessian is that of a sketch: a sample of
the rows that favours those with rare columns, so that it knows every column and how they overlap.
Coordinate descent on the sketch proposes each step, and `secant` makes up for its errors. Nothing
on the driver grows with the rows.

Xu, Yang, Roosta-Khorasani, Ré and Mahoney (2016), "Sub-sampled Newton methods with non-uniform
sampling".
"""

from collections.abc import Generator, Sequence
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import Penalty
from dprox.solvers.inner import line_search, secant
from dprox.solvers.inner.column_path import REPORTED_SCORE
from dprox.solvers.inner.continuation import feasible, nearest_start, with_recession
from dprox.solvers.inner.lockstep import together
from dprox.solvers.inner.sketch import Sketch, SketchModel, sketch_request
from dprox.solvers.loop import Watch
from dprox.solvers.outcome import Certificate, Status
from dprox.solvers.problem.data_smooth import DataSmooth
from dprox.solvers.problem.design import Design, Sums
from dprox.solvers.problem.goals import Estimate, Goal, Starts, by_fold
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.smooth import Evaluation
from dprox.tiles.intrinsics import LANES

_REMEMBERED = 10  # points that `secant` combines
_SHORTEST_SEGMENT = 8  # goals, which pay for the cold start of the first
_PATIENCE = 30
_MANY_STEPS = 50
_MOST_SLACK = 1e-4


class _Known(NamedTuple):
    point: Evaluation
    part_losses: Array


class SketchedColumns:
    def __init__(self, design: Design) -> None:
        self._design = design
        self._sketch: Sketch | None = None

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        design = self._design
        if self._sketch is None:
            self._sketch = Sketch(*design.sweep(sketch_request(design, problem))[0])
        walks = [
            _Path(design, self._sketch, problem, own[0].fold).walk(own, starts)
            for own in _segments(goals, problem.width)
        ]
        solved = together(walks, lambda asked: design.evaluate(problem.loss, Points.joined(*asked)))
        return {goal: estimate for own in solved for goal, estimate in own.items()}


def _objective(point: Evaluation, penalty: Penalty) -> float:
    objective = point.value + penalty.value(point.x)
    return objective if np.isfinite(objective) else np.inf


def _segments(goals: Sequence[Goal], width: int) -> list[list[Goal]]:
    """Each fold's path, cut into as many runs as fill the lanes of a pass."""
    paths, segments = by_fold(goals).values(), []
    for path in paths:
        runs = max(min(LANES // (len(paths) * width), len(path) // _SHORTEST_SEGMENT), 1)
        ends = [k * len(path) // runs for k in range(runs + 1)]
        segments += [path[first:last] for first, last in pairwise(ends)]
    return segments


class _Path:
    """Solves the goals of one fold, in order. It yields the points that it needs evaluated."""

    def __init__(self, design: Design, sketch: Sketch, problem: Problem, fold: int) -> None:
        self._problem, self._fold = problem, problem.folds[fold]
        self._smooth = DataSmooth(design, problem, fold)
        self._model = SketchModel(sketch, problem, fold, design.shares[fold])
        self._solutions: list[_Known] = []  # the last two, whose span holds the path's tangent

    def walk(self, goals: Sequence[Goal], starts: Starts) -> Generator[Points, Sums, Starts]:
        solved = Starts()
        for goal in goals:
            start = starts.get(goal) if solved else nearest_start(goal, starts)
            solved[goal] = yield from self._solve(goal, start)
            self._problem.note(goal, solved[goal])
        return solved

    def _solve(self, goal: Goal, start: Estimate | None) -> Generator[Points, Sums, Estimate]:
        problem, penalty = self._problem, self._problem.penalty_at(goal.alpha, goal.fold)
        aimed, spent = penalty, start.iterations if start else 0

        def objective(known: _Known) -> float:
            return _objective(known.point, aimed)

        recent = list(self._solutions)
        if start:
            recent.append((yield from self._at(goal, start.padded(problem.n_columns))))
        if not np.isfinite(min(map(objective, recent), default=np.inf)):
            recent = [(yield from self._at(goal, self._fold.origin))]
        best = latest = min(reversed(recent), key=objective)
        before, watch = best.point.x, Watch(_PATIENCE)
        for steps in count():
            proof = problem.certify(goal, penalty, latest.point)
            exhausted = steps >= max(problem.max_iter - spent, 1)
            if status := watch.verdict(proof, Status.MAX_ITER if exhausted else None):
                break
            if steps == _MANY_STEPS:
                problem.suspect_rounding(self._fold, penalty)
            aimed = problem.penalty_at(goal.alpha * (1 - self._slack(proof, latest)), goal.fold)
            form = aimed.coordinate_form(problem.n_columns + 1)
            assert form
            noise = self._noise(objective(best))
            recent = [
                known
                for known in recent[-_REMEMBERED:]
                if known is not latest and secant.nearly_quadratic(known.point, latest.point, noise)
            ] + [latest]
            x, gradient = secant.combine([known.point for known in recent], form)
            before = latest.point.x
            trial = yield from self._at(goal, self._model.step(x, gradient, aimed))
            if fell := objective(trial) <= objective(best) + noise:
                best = trial
            self._model.adapt(fell)
            # A step that overshot still tells the curvature, unless it left the quadratic range.
            if fell or secant.nearly_quadratic(best.point, trial.point, noise):
                recent.append(latest := trial)
            else:
                latest = best
        if status is not Status.CONVERGED and latest is not best:
            latest, proof = best, problem.certify(goal, penalty, best.point)
        self._solutions = [*(s for s in self._solutions[-1:] if s is not latest), latest]
        x, value, gradient = latest.point
        verdict = latest.part_losses, proof, status, spent + max(steps, 1)
        whole = Estimate(np.arange(problem.n_columns), x, value, gradient, *verdict)
        whole = with_recession(problem, goal, self._smooth, whole, before)
        near = ~(problem.scores(goal.alpha, gradient) <= REPORTED_SCORE)
        kept = np.flatnonzero(near | x[:-1].any(axis=1))
        rows = np.append(kept, -1)
        return whole._replace(columns=kept, x=x[rows], gradient=gradient[rows])

    def _at(self, goal: Goal, x: Array) -> Generator[Points, Sums, _Known]:
        x = feasible(self._problem, goal, self._problem.penalty_at(goal.alpha, goal.fold), x)
        sums = yield self._smooth.models([x])
        return _Known(self._smooth.record([x], [sums])[0], sums.part_losses)

    def _slack(self, proof: Certificate, known: _Known) -> float:
        """By what share of alpha to aim lower.

        A KKT score of 1 + v adds v times the objective to the gap, but a score of 1 - v only v
        times the penalty. Aiming low thus saves the last steps, which would only polish.
        """
        if proof.gap is None:
            return 0.0
        allowed, held = self._problem.allowed_gap(self._fold), proof.objective - known.point.value
        return allowed / max(2 * held, allowed / _MOST_SLACK) if allowed else 0.0

    def _noise(self, objective: float) -> float:
        scale = max(abs(objective), self._fold.null_objective)
        return line_search.LONG_SUM * line_search.ROUNDING * scale
