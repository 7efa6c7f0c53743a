"""The subproblem on tall sparse columns that are too many for a Hessian, and too long to fetch.

Gradients are exact, from passes that the folds share. The Hessian is that of a sketch: a sample of
the rows that favours those with rare columns, so that it knows every column and how they overlap.
Coordinate descent on the sketch proposes each step, and `secant` makes up for its errors. Nothing
on the driver grows with the rows.

Xu, Yang, Roosta-Khorasani, Ré and Mahoney (2016), "Sub-sampled Newton methods with non-uniform
sampling".
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import CoordinateForm
from dprox.solvers.inner import line_search, secant
from dprox.solvers.inner.column_path import REPORTED_SCORE
from dprox.solvers.inner.columns import LocalColumns
from dprox.solvers.inner.continuation import feasible, nearest_start, with_recession
from dprox.solvers.inner.kept import KeptColumns
from dprox.solvers.inner.lockstep import together
from dprox.solvers.inner.sketch import draw_sketch
from dprox.solvers.inner.sketch_steps import SketchSteps, WantedStep
from dprox.solvers.inner.subproblem import Subproblem
from dprox.solvers.loop import Watch
from dprox.solvers.outcome import Status
from dprox.solvers.problem.data_smooth import DataSmooth
from dprox.solvers.problem.design import Design, Sums
from dprox.solvers.problem.goals import Estimate, Goal, Starts, by_fold
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import FetchColumns
from dprox.solvers.smooth import Evaluation
from dprox.tiles.intrinsics import LANES

_REMEMBERED = 10  # points that `secant` combines
_SHORTEST_SEGMENT = 8  # goals, which pay for the cold start of the first if they have no starts
_STEPS_OF_A_SKETCH = 12  # twice the usual for a goal; a new sketch costs about four
_MANY_STEPS = 50  # for one goal; a cold start takes 10 to 25
_PATIENCE = 30
_MOST_SLACK = 1e-2  # of a threshold
_SPARED = 0.8  # of the allowed gap


class _Proposal(NamedTuple):
    """The next point to evaluate, or the step that finds it, and what makes that a model."""

    x: Array | WantedStep
    as_model: Callable[[Array], Points]


class _Known(NamedTuple):
    point: Evaluation
    part_losses: Array


class SketchedColumns:
    """Holds the sketch that all folds use.

    Where a few rows hold all the curvature, as when classes are nearly separable, a sketch is a
    poor guide. A solver with the true Hessian then takes over, if one has room.
    """

    def __init__(self, design: Design) -> None:
        self.design = design
        self._sketch: SketchSteps | None = None
        self._age = 0  # passes since the sketch was drawn
        self._exact: Subproblem | None = None

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        if self._exact:
            return self._exact.solve(problem, goals, starts)

        def evaluate(asked: list[_Proposal | None]) -> list[Sums | None]:
            if not (points := self._models(list(filter(None, asked)))):
                return [None] * len(asked)
            self._age += 1
            sums = self.design.evaluate(problem.loss, Points.joined(*points))
            return [proposal and next(sums) for proposal in asked]

        limits, size = self.design.limits, self.design.shape[1]
        fetchable = size * limits.column_bytes <= limits.fetch_bytes
        replaceable = fetchable or size * problem.width <= limits.gram_columns()
        paths = [
            _SketchedPath(self, problem, own, starts, _MANY_STEPS if replaceable else np.inf)
            for own in _segments(goals, starts, problem.width)
        ]
        # Lanes come in groups, and a pass costs little more if the last one is full.
        n_lanes = -(-len(paths) * problem.width // LANES) * LANES // problem.width
        lanes = together([_lane(paths) for _ in range(n_lanes)], evaluate)
        solved = {goal: found for lane in lanes for goal, found in lane.items()}
        if left := [goal for goal in goals if not (goal in solved and solved[goal].status)]:
            self._sketch = None
            self._exact = _fetched(self.design) if fetchable else KeptColumns(self.design)
            solved |= self._exact.solve(problem, left, starts | solved)
        return {goal: solved[goal] for goal in goals}

    def renew_sketch(self, problem: Problem, fold: int, x: Array, steps: int) -> None:
        """A new one is drawn for a goal that has taken many steps with the present one."""
        if self._sketch is None or min(steps, self._age) >= _STEPS_OF_A_SKETCH:
            self._sketch = None  # to free its memory first
            sketch, self._age = draw_sketch(self.design, problem, fold, x), 0
            self._sketch = SketchSteps(self.design, problem, sketch)

    def _models(self, proposals: list[_Proposal]) -> list[Points]:
        steps = [x for x, _ in proposals if isinstance(x, WantedStep)]
        ends = iter(self._sketch.take(steps) if steps and self._sketch else ())
        return [
            as_model(next(ends) if isinstance(x, WantedStep) else x) for x, as_model in proposals
        ]


def _fetched(design: Design) -> LocalColumns:
    return LocalColumns.of(design, *design.sweep(FetchColumns(np.arange(design.shape[1]))))


def _penalty(form: CoordinateForm, x: Array) -> float:
    """At a point within the bounds."""
    return float((form.l1 @ np.abs(x) + form.l2 @ np.square(x) / 2).sum())


def _objective(point: Evaluation, form: CoordinateForm) -> float:
    objective = point.value + _penalty(form, point.x)
    return objective if np.isfinite(objective) else np.inf


def _segments(goals: Sequence[Goal], starts: Starts, width: int) -> list[list[Goal]]:
    """Each fold's path, cut into as many runs as fill the lanes of a pass."""
    shortest, segments = 1 if all(goal in starts for goal in goals) else _SHORTEST_SEGMENT, []
    for path in by_fold(goals).values():
        runs = max(min(LANES * len(path) // (len(goals) * width), len(path) // shortest), 1)
        ends = [k * len(path) // runs for k in range(runs + 1)]
        segments += [path[first:last] for first, last in pairwise(ends)]
    return segments


def _lane(paths: list["_SketchedPath"]) -> Generator[_Proposal | None, Any, Starts]:
    """Solves one goal after another, from the path that has the most left. It may have to wait."""
    solved = Starts()
    while unfinished := [path for path in paths if path.waiting]:
        if ready := [path for path in unfinished if path.ready]:
            solved |= yield from max(ready, key=lambda path: len(path.waiting)).solve_next()
        else:
            yield None
    return solved


class _SketchedPath:
    """Solves some goals of one fold, in order. It yields the points that it needs evaluated.

    A point is within the tolerance several steps before its gap shows that. It is a good start by
    then, so the path is `ready` for another lane to begin the next goal.
    """

    def __init__(
        self,
        columns: SketchedColumns,
        problem: Problem,
        goals: Sequence[Goal],
        starts: Starts,
        most_steps: float,
    ) -> None:
        self.waiting, self.ready, self._starts = deque(goals), True, starts
        self._problem, self._number = problem, goals[0].fold
        self._fold = problem.folds[self._number]
        self._smooth = DataSmooth(columns.design, problem, self._number)
        self._columns, self._most_steps, self._damping = columns, most_steps, 0.0
        self._errors = np.append(self._fold.standardization.variance**0.25, 0.0)
        # The best points of the last two goals, whose span holds the path's tangent.
        self._solutions: dict[Goal, _Known] = {}

    def solve_next(self) -> Generator[_Proposal, Sums, Starts]:
        goal, self.ready = self.waiting.popleft(), False
        start = self._starts.get(goal) if self._solutions else nearest_start(goal, self._starts)
        found = yield from self._solve(goal, start)
        self._problem.note(goal, found)
        if not found.status:
            self.waiting.clear()
        return {goal: found}

    def _hand_on(self, goal: Goal, known: _Known) -> None:
        """Let the goals after this one start from this point."""
        if all(goal.alpha < other.alpha for other in self._solutions):
            self._solutions = dict([*self._solutions.items()][-1:]) | {goal: known}
            self.ready = True
        elif goal in self._solutions:
            self._solutions[goal] = known

    def _solve(self, goal: Goal, start: Estimate | None) -> Generator[_Proposal, Sums, Estimate]:
        problem, penalty = self._problem, self._problem.penalty_at(goal.alpha, goal.fold)
        form = penalty.coordinate_form(problem.n_columns + 1)
        assert form
        aimed, spent = form, start.iterations if start else 0

        def objective(known: _Known) -> float:
            return _objective(known.point, aimed)

        recent = list(self._solutions.values())
        if start:
            recent.append((yield from self._at(goal, start.padded(problem.n_columns))))
        if not np.isfinite(min(map(objective, recent), default=np.inf)):
            recent = [(yield from self._at(goal, self._fold.origin))]
        best = latest = min(reversed(recent), key=objective)
        before, watch = best.point.x, Watch(_PATIENCE)
        for steps in count():
            proof = problem.certify(goal, penalty, latest.point)
            exhausted = steps >= max(problem.max_iter - spent, 1)
            status = watch.verdict(proof, Status.MAX_ITER if exhausted else None)
            if status is Status.STALLED and self._most_steps < np.inf:
                status = None
            if status or steps >= self._most_steps:
                break
            aimed = form if proof.gap is None else self._lowered(form, latest.point.x)
            noise = self._noise(objective(best))
            recent = [
                known
                for known in recent[-_REMEMBERED:]
                if known is not latest and secant.nearly_quadratic(known.point, latest.point, noise)
            ] + [latest]
            before = latest.point.x
            self._columns.renew_sketch(problem, goal.fold, best.point.x, steps)
            step = WantedStep(goal, [known.point for known in recent], aimed, self._damping, steps)
            trial = yield from self._at(goal, step)
            # A step that overshot still tells the curvature, unless it left the quadratic range.
            overshot, length = objective(trial) > objective(best) + noise, 1.0
            if overshot and not (
                latest is best and secant.nearly_quadratic(best.point, trial.point, noise)
            ):
                trial, length = yield from self._search(goal, aimed, best, trial)
                recent = [best] * (trial is not best)
            failed = length <= line_search.SHORT
            self._damping = max(10 * self._damping, 1e-4) if failed else self._damping / 4
            gain = objective(best) - objective(trial)
            best = trial if gain >= -noise else best
            if length == 1 and 0 <= gain <= problem.allowed_gap(self._fold):
                self._hand_on(goal, best)
            recent.append(latest := trial)
        if status is not Status.CONVERGED and latest is not best:
            latest, proof = best, problem.certify(goal, penalty, best.point)
        self._hand_on(goal, latest)
        x, value, gradient = latest.point
        verdict = latest.part_losses, proof, status, spent + max(steps, 1)
        whole = Estimate(np.arange(problem.n_columns), x, value, gradient, *verdict)
        whole = with_recession(problem, goal, self._smooth, whole, before)
        near = ~(problem.scores(goal.alpha, gradient) <= REPORTED_SCORE)
        kept = np.flatnonzero(near | x[:-1].any(axis=1))
        rows = np.append(kept, -1)
        return whole._replace(columns=kept, x=x[rows], gradient=gradient[rows])

    def _search(
        self, goal: Goal, form: CoordinateForm, start: _Known, end: _Known
    ) -> Generator[_Proposal, Sums, tuple[_Known, float]]:
        """The first point back from the end that is enough of a descent, and how far it is."""
        (x, _, gradient), move, length = start.point, end.point.x - start.point.x, 1.0
        slope = float(np.vdot(gradient, move)) + _penalty(form, end.point.x) - _penalty(form, x)
        before = _objective(start.point, form)
        while -np.inf < slope < 0 and length > line_search.SHORTEST:
            rise = _objective(end.point, form) - before
            if line_search.descends_enough(rise, length, slope, self._noise(before)):
                return end, length
            length = line_search.shortened(rise, length, slope)
            end = yield from self._at(goal, x + length * move)
        return start, 0.0

    def _at(self, goal: Goal, x: Array | WantedStep) -> Generator[_Proposal, Sums, _Known]:
        """At a point, or at the end of a step."""
        penalty, found = self._problem.penalty_at(goal.alpha, goal.fold), list[Array]()

        @np.errstate(all="ignore")  # an overflow ends in a rejected step, or in a status
        def as_model(point: Array) -> Points:
            found.append(feasible(self._problem, goal, penalty, point))
            return self._smooth.models(found)

        sums = yield _Proposal(x, as_model)
        return _Known(self._smooth.record(found, [sums])[0], sums.part_losses)

    def _lowered(self, form: CoordinateForm, x: Array) -> CoordinateForm:
        """Thresholds to aim at, a little below the true ones.

        A KKT score of 1 + v adds v times the objective to the gap, but a score of 1 - v only v
        times that column's penalty. Aiming low thus saves the last steps, which would only polish.
        Gradients of common columns err the most, so they get more of the room: by the root of
        their deviation, which on clicks takes 38 steps where equal shares take 45.
        """
        shares = self._errors * (form.l1 > 0)
        size = float((shares @ np.abs(x)).sum())
        room = _SPARED * self._problem.allowed_gap(self._fold) / size if size else 0.0
        return form._replace(l1=form.l1 - np.minimum(room * shares, _MOST_SLACK * form.l1))

    def _noise(self, objective: float) -> float:
        scale = max(abs(objective), self._fold.null_objective)
        return line_search.LONG_SUM * line_search.ROUNDING * scale
