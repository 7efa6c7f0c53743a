"""A whole path on tall data in a few passes, by correcting a model from a sample of the rows.

A pass takes the exact gradient at many alphas together. Its difference from the sample's gradient
is added to the sample's loss as a linear term, and the minimiser of that is the next point. With m
sampled rows and p coefficients, each such step leaves about p / m of the error. `sample_bound`
proves the result.

That difference changes slowly along the path. So early passes visit only a few alphas and the rest
interpolate it, and most goals are evaluated on all rows only once.

The step is that of Jordan, Lee and Yang (2019), "Communication-efficient distributed statistical
inference", with the sample in the place of one machine's rows.
"""

import operator
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner.continuation import feasible, nearest_start
from dprox.solvers.inner.sample_bound import sample_bound
from dprox.solvers.inner.sample_loss import SampleLoss, interpolated
from dprox.solvers.outcome import Status
from dprox.solvers.problem.design import Design, Sample, Sums
from dprox.solvers.problem.goals import Estimate, Goal, Starts, by_fold
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import DrawRows
from dprox.solvers.problem.task import Objective, has_coordinate_form
from dprox.solvers.problem.workers import Load, Reused, Workers
from dprox.solvers.smooth import Evaluation

# Set on `benchmarks/tall.py`.
_COARSE = 2.0  # the ratio between the alphas of the first pass
_FINE = 32  # steps of about equal length along the path, for the next ones
_UNCHECKED = 10  # times the error that can be certified: the gain of a step that needs no check
_SLOW = 8  # times p / m: a pass that leaves this share of the error calls for new Hessians
_PROGRESS = 1 / 4  # if it leaves this much even with those, the sample is no guide
_PILOT_TOL = 1e-4
_FEWEST_GOALS = 4  # Newton steps solve fewer in as few passes
_SAMPLE_SIZE = 64
_LARGEST_RATE = 1 / 2  # even this takes no longer than Newton steps (corners.py, store)
_ROWS_PER_COEFFICIENT = 32
_FEWEST_ROWS = 2048


def sample_request(design: Design, objective: Objective, n_goals: int) -> DrawRows | None:
    """The sample that this method needs, if it suits the fit and has room."""
    (n_rows, n_columns), limits, penalty = design.shape, design.limits, objective.penalty
    if objective.loss.quadratic or objective.precise or n_goals < _FEWEST_GOALS:
        return None
    if not (has_coordinate_form(objective) or (penalty.convex and penalty.block_form(n_columns))):
        return None
    size = (n_columns + 1) * objective.width
    # The gap is loose by n / m and a step leaves p / m of the error, so m grows as sqrt(n * p).
    rate = min((_SAMPLE_SIZE * size / n_rows) ** 0.5, _LARGEST_RATE, design.drawable_share())
    enough = rate * n_rows >= _LARGEST_RATE * fewest_rows(size)
    room = size <= limits.gram_columns(3 * len(design.shares))
    return DrawRows(rate) if enough and room else None


def fewest_rows(n_coefficients: int) -> float:
    """Of data that can give a sample."""
    return max(_ROWS_PER_COEFFICIENT * n_coefficients, _FEWEST_ROWS) / _LARGEST_RATE


def solve_by_sample(
    design: Design, sample: Sample, problem: Problem, goals: Sequence[Goal], starts: Starts
) -> Starts:
    """Estimates that have converged and, where the sample was no guide, starts without a status.

    Between passes, a cluster's workers take a fold each. Threads share each sweep of the sample.
    """
    posed, folds = replace(problem.detached(), escalates=False), by_fold(goals)
    size = problem.folds[0].origin.size
    n_hessians = max(design.limits.matrix_entries // (3 * (len(folds) + 1) * size**2), 2)
    states = {
        fold: _State.of(path, sample.share(design, fold), n_hessians)
        for fold, path in folds.items()
    }
    for state in states.values():
        _SampledPath(sample.design, posed, state).begin(starts, next(iter(states.values())))
    workers, rows = _workers_for(design, sample.design, posed, goals)
    reused = rows, Reused(posed)
    while active := [state for state in states.values() if state.next]:
        asked = [state.models(posed, list(state.next.values())) for state in active]
        sums = design.evaluate(problem.loss, Points.joined(*asked))
        tasks = [(state, list(islice(sums, len(state.next)))) for state in active]
        with closing(workers.map(_after_pass, tasks, reused)) as results:
            for state in results:
                states[state.fold] = state
                for goal, found in state.found.items():
                    if found.iterations == state.passes:
                        problem.note(goal, found)
    return {goal: found for state in states.values() for goal, found in state.found.items()}


def _workers_for(
    design: Design, sample: Design, problem: Problem, goals: Sequence[Goal]
) -> tuple[Workers, Reused]:
    """Who takes the folds between passes, and the sample as they get it."""
    nbytes = int(sample.shape[1] * sample.limits.column_bytes)
    workers = design.workers.suited_to(Load(nbytes, len(goals), nbytes, problem.penalty))
    if workers.remote and goals[0].fold != goals[-1].fold:
        return workers, Reused(sample.recipe(workers.threads), nbytes, operator.call)
    return Workers(), Reused(sample)


def _after_pass(
    sample: Design, problem: Problem, task: tuple["_State", list[Sums]]
) -> Generator["_State", None, None]:
    state, sums = task  # a call that is repeated on a cluster gets a fresh copy
    _SampledPath(sample, problem, state).after_pass(sums)
    yield state


@dataclass
class _State:
    """Where the goals of one fold stand between two passes. Its dictionaries are by alpha."""

    fold: int
    share: float  # see `Sample.share`
    path: list[float]
    open: list[float]
    n_hessians: int
    hessians: dict[float, Array] = field(default_factory=dict)
    next: dict[float, Array] = field(default_factory=dict)  # the points for the next pass, if any
    points: dict[float, Array] = field(default_factory=dict)  # the latest at each alpha
    tilts: dict[float, Array] = field(default_factory=dict)  # exact less sampled gradients there
    errors: dict[float, float] = field(default_factory=dict)  # the least at the last pass's alphas
    fine: set[float] = field(default_factory=set)  # the alphas to visit until all are
    found: Starts = field(default_factory=dict)
    passes: int = 0
    slow: bool = False

    @classmethod
    def of(cls, goals: Sequence[Goal], share: float, n_hessians: int) -> "_State":
        path = [goal.alpha for goal in goals]
        n_hessians = min(n_hessians, len(_spaced(path, _COARSE)))
        return cls(goals[0].fold, share, path, list(path), n_hessians)

    def models(self, problem: Problem, xs: list[Array]) -> Points:
        return problem.folds[self.fold].standardization.decode(np.stack(xs), self.fold)


class _SampledPath:
    """Moves a fold's state on, with the help of the sample alone."""

    def __init__(self, sample: Design, problem: Problem, state: _State) -> None:
        self._problem, self._state, self._number = problem, state, state.fold
        self._fold = problem.folds[state.fold]
        self._loss = SampleLoss(sample, problem, state.fold)
        self._loss.hessians = state.hessians
        self._contraction = self._fold.origin.size / sample.shape[0]
        self._certifiable = state.share * problem.allowed_gap(self._fold)

    def begin(self, starts: Starts, first: _State) -> None:
        """From saved points if every goal has one, or else from the first fold's sample path."""
        problem, state, coarse = self._problem, self._state, _spaced(self._state.path, _COARSE)
        goals = [Goal(self._number, alpha) for alpha in state.open]
        if all(goal in starts for goal in goals):
            state.points = {goal.alpha: starts[goal].padded(problem.n_columns) for goal in goals}
            self._renew_hessians(state.open)
        elif first is state:
            start = nearest_start(goals[0], starts)
            x = start.padded(problem.n_columns) if start else self._fold.origin
            for alpha in _at_most(state.n_hessians, coarse):
                enough = _PILOT_TOL * self._fold.null_objective
                x = state.points[alpha] = self._loss.fit(alpha, self._feasible(alpha, x), enough)
        else:
            models = first.models(problem, [interpolated(first.points, a) for a in coarse])
            for index, alpha in enumerate(coarse):
                state.points[alpha] = self._fold.standardization.encode(models, index)
            state.hessians.update(first.hessians)
        state.next = {alpha: self._feasible(alpha, x) for alpha, x in state.points.items()}

    def after_pass(self, sums: list[Sums]) -> None:
        """Every goal is visited once the next points can be expected to be certified."""
        state, standard = self._state, self._fold.standardization
        visited, state.next, state.passes = state.next, {}, state.passes + 1
        exact = {
            alpha: Evaluation(x, own.value, standard.gradient(own))
            for (alpha, x), own in zip(visited.items(), sums, strict=True)
        }
        if not all(np.isfinite(point.gradient).all() for point in exact.values()):
            return
        sampled = dict(zip(visited, self._loss.smooth(list(visited.values())), strict=True))
        self._judge(exact, sampled, sums)
        errors = {alpha: self._error(alpha, exact[alpha]) for alpha in state.open if alpha in exact}
        left = _share_left(state.errors, errors)
        # Against the last error alone, steps that go round in a cycle would seem to gain.
        state.errors = {a: min(error, state.errors.get(a, error)) for a, error in errors.items()}
        exhausted = state.passes >= self._problem.max_iter
        if exhausted or not state.open or (state.slow and not left < _PROGRESS):
            return
        state.slow = not left < min(_SLOW * self._contraction, _PROGRESS)
        expected = max(errors.values(), default=0.0) * max(left, self._contraction)
        wanted = state.open
        if state.passes == 1 or expected > self._certifiable:
            state.fine = state.fine or _refined(state.path, exact)
            wanted = [alpha for alpha in wanted if alpha in state.fine] or wanted
        self._advance(wanted, exact, sampled, renew=state.slow or state.passes == 1)

    def _judge(
        self,
        exact: dict[float, Evaluation],
        sampled: dict[float, Evaluation],
        sums: list[Sums],
    ) -> None:
        """Close the goals that can be certified, and keep the best point of the others."""
        problem, goals = self._problem, [Goal(self._number, alpha) for alpha in exact]
        bounds = [
            sample_bound(problem, g, self._loss, share, exact[g.alpha], sampled[g.alpha])
            for g, share in zip(goals, (self._state.share * s.discount for s in sums), strict=True)
        ]
        columns = np.arange(problem.n_columns)
        for goal, own, proof in zip(goals, sums, self._loss.run(bounds), strict=True):
            status = Status.CONVERGED if proof.converged else None
            best = self._state.found[goal].certificate if goal in self._state.found else None
            if status or best is None or proof.objective < best.objective:
                x, value, gradient = exact[goal.alpha]
                found = own.part_losses, proof, status, self._state.passes
                self._state.found[goal] = Estimate(columns, x, value, gradient, *found)
            if status:
                self._state.open.remove(goal.alpha)

    def _error(self, alpha: float, exact: Evaluation) -> float:
        """About how far the objective is above its minimum."""
        return self._loss.step(
            alpha, self._problem.penalty_at(alpha, self._number), exact.x, exact.gradient
        ).gain

    def _advance(
        self,
        alphas: list[float],
        exact: dict[float, Evaluation],
        sampled: dict[float, Evaluation],
        renew: bool,
    ) -> None:
        """Find the next points: first where the last pass was, and then between those."""
        for stale in set(self._state.open) - exact.keys():
            self._state.tilts.pop(stale, None)
            self._state.points.pop(stale, None)
        self._state.tilts |= {
            alpha: exact[alpha].gradient - sampled[alpha].gradient for alpha in exact
        }
        visited = [alpha for alpha in self._state.open if alpha in sampled]
        self._minimise({alpha: sampled[alpha] for alpha in visited})
        if renew and visited:
            self._renew_hessians(visited)
        if rest := [alpha for alpha in alphas if renew or alpha not in sampled]:
            guesses = [
                self._feasible(alpha, interpolated(self._state.points, alpha)) for alpha in rest
            ]
            self._minimise(dict(zip(rest, self._loss.smooth(guesses), strict=True)))
        self._state.next = {alpha: self._state.points[alpha] for alpha in alphas}

    def _minimise(self, starts: dict[float, Evaluation]) -> None:
        enough = _UNCHECKED * self._certifiable
        solvers = [
            self._loss.minimise(alpha, interpolated(self._state.tilts, alpha), start, enough)
            for alpha, start in starts.items()
        ]
        self._state.points |= zip(starts, self._loss.run(solvers), strict=True)

    def _renew_hessians(self, alphas: list[float]) -> None:
        self._loss.hessians.clear()
        for alpha in _at_most(self._state.n_hessians, alphas):
            self._loss.take_hessian(alpha, self._state.points[alpha])

    def _feasible(self, alpha: float, x: Array) -> Array:
        problem = self._problem
        return feasible(
            problem, Goal(self._number, alpha), problem.penalty_at(alpha, self._number), x
        )


def _share_left(before: dict[float, float], after: dict[float, float]) -> float:
    """Of the largest error, at the alphas that both passes visited; 0 if there are none."""
    if not (both := before.keys() & after.keys()):
        return 0.0
    old, new = (float(np.max([errors[alpha] for alpha in both])) for errors in (before, after))
    return new / old if min(old, new) > 0 else 1.0


def _refined(path: list[float], known: dict[float, Evaluation]) -> set[float]:
    """The known alphas, and more of the path between those where the margins move far."""
    pairs = pairwise(known.values())
    lengths = np.sqrt([abs(np.vdot(a.x - b.x, a.gradient - b.gradient)) for a, b in pairs])
    steps = np.ceil(_FINE * lengths / (lengths.sum() or 1.0)).astype(int)
    between = ([a for a in path if upper >= a >= lower] for upper, lower in pairwise(known))
    return set(known).union(*map(_at_most, steps + 1, between))


def _at_most(count: int, alphas: list[float]) -> list[float]:
    """Evenly placed, from the first to the last."""
    places = np.linspace(0, len(alphas) - 1, min(count, len(alphas))).round().astype(int)
    return [alphas[place] for place in places]


def _spaced(alphas: list[float], ratio: float) -> list[float]:
    """The first and last of these falling alphas, and others no more than `ratio` apart."""
    kept = alphas[:1]
    for alpha, following in zip(alphas[1:], [*alphas[2:], 0.0], strict=False):
        if following * ratio < kept[-1]:
            kept.append(alpha)
    return kept
