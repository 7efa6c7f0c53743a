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

from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner.continuation import feasible, nearest_start
from dprox.solvers.inner.lockstep import together
from dprox.solvers.inner.sample_bound import sample_bound
from dprox.solvers.inner.sample_loss import SampleLoss, interpolated
from dprox.solvers.outcome import Status
from dprox.solvers.problem.data_smooth import DataSmooth
from dprox.solvers.problem.design import Design, Sample, Sums
from dprox.solvers.problem.goals import Estimate, Goal, Starts, by_fold
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import DrawRows
from dprox.solvers.problem.task import Objective, has_coordinate_form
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
_LARGEST_RATE = 1 / 8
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
    enough = rate * n_rows >= max(_ROWS_PER_COEFFICIENT * size, _FEWEST_ROWS)
    room = size <= limits.gram_columns(3 * len(design.shares))
    return DrawRows(rate) if enough and room else None


def solve_by_sample(
    design: Design, sample: Sample, problem: Problem, goals: Sequence[Goal], starts: Starts
) -> Starts:
    """Estimates that have converged and, where the sample was no guide, starts without a status."""
    problem, folds = replace(problem, escalates=False), by_fold(goals)
    size = problem.folds[0].origin.size
    n_hessians = max(design.limits.matrix_entries // (3 * (len(folds) + 1) * size**2), 2)
    paths = [_SampledPath(design, sample, problem, path, n_hessians) for path in folds.values()]
    for path in paths:
        path.begin(starts, paths[0])

    def evaluate(asked: list[Points]) -> list[list[Sums]]:
        sums = design.evaluate(problem.loss, Points.joined(*asked))
        return [list(islice(sums, len(points))) for points in asked]

    solved = together([path.solve() for path in paths], evaluate)
    return {goal: estimate for own in solved for goal, estimate in own.items()}


class _SampledPath:
    """The goals of one fold. Its dictionaries are by alpha."""

    def __init__(
        self, design: Design, sample: Sample, problem: Problem, goals: list[Goal], n_hessians: int
    ) -> None:
        self._problem, self._number = problem, goals[0].fold
        self._fold = problem.folds[self._number]
        self._exact = DataSmooth(design, problem, self._number)
        self._loss = SampleLoss(sample.design, problem, self._number)
        self._share = sample.share(design, self._number)
        self._contraction = self._fold.origin.size / sample.design.shape[0]
        self._certifiable = self._share * problem.allowed_gap(self._fold)
        self._open = [goal.alpha for goal in goals]
        self._coarse = _spaced(self._open, _COARSE)
        self._n_hessians = min(n_hessians, len(self._coarse))
        self._next: dict[float, Array] = {}  # the points for the next pass
        self._points: dict[float, Array] = {}  # the latest, at every alpha that has had one
        self._tilts: dict[float, Array] = {}  # the exact gradient there, less the sample's
        self._found: Starts = {}

    def begin(self, starts: Starts, first: "_SampledPath") -> None:
        """From saved points if every goal has one, or else from the first fold's sample path."""
        problem, goals = self._problem, [Goal(self._number, alpha) for alpha in self._open]
        if all(goal in starts for goal in goals):
            self._points = {goal.alpha: starts[goal].padded(problem.n_columns) for goal in goals}
            self._renew_hessians(self._open)
        elif first is self:
            start = nearest_start(goals[0], starts)
            x = start.padded(problem.n_columns) if start else self._fold.origin
            for alpha in _at_most(self._n_hessians, self._coarse):
                enough = _PILOT_TOL * self._fold.null_objective
                x = self._points[alpha] = self._loss.fit(alpha, self._feasible(alpha, x), enough)
        else:
            models = first._exact.models([interpolated(first._points, a) for a in self._coarse])
            for index, alpha in enumerate(self._coarse):
                self._points[alpha] = self._fold.standardization.encode(models, index)
            self._loss.hessians = first._loss.hessians
        self._next = {alpha: self._feasible(alpha, x) for alpha, x in self._points.items()}

    def solve(self) -> Generator[Points, list[Sums], Starts]:
        """Every goal is visited once the next points can be expected to be certified."""
        errors: dict[float, float] = {}
        slow, path, fine = False, list(self._open), set[float]()
        for passes in range(1, self._problem.max_iter + 1):
            alphas, xs = list(self._next), list(self._next.values())
            sums = yield self._exact.models(xs)
            exact = dict(zip(alphas, self._exact.record(xs, sums), strict=True))
            if not all(np.isfinite(point.gradient).all() for point in exact.values()):
                break
            sampled = dict(zip(alphas, self._loss.smooth(xs), strict=True))
            self._judge(exact, sampled, sums, passes)
            before, errors = errors, {a: self._error(a, exact[a]) for a in self._open if a in exact}
            left = _share_left(before, errors)
            if not self._open or (slow and not left < _PROGRESS):
                break
            slow = not left < min(_SLOW * self._contraction, _PROGRESS)
            expected = max(errors.values(), default=0.0) * max(left, self._contraction)
            wanted = self._open
            if passes == 1 or expected > self._certifiable:
                fine = fine or _refined(path, exact)
                wanted = [alpha for alpha in wanted if alpha in fine] or wanted
            self._advance(wanted, exact, sampled, renew=slow or passes == 1)
        return self._found

    def _judge(
        self,
        exact: dict[float, Evaluation],
        sampled: dict[float, Evaluation],
        sums: list[Sums],
        passes: int,
    ) -> None:
        """Close the goals that can be certified, and keep the best point of the others."""
        problem, goals = self._problem, [Goal(self._number, alpha) for alpha in exact]
        given = self._loss, self._share
        bounds = [sample_bound(problem, g, *given, exact[g.alpha], sampled[g.alpha]) for g in goals]
        columns = np.arange(problem.n_columns)
        for goal, own, proof in zip(goals, sums, self._loss.run(bounds), strict=True):
            status = Status.CONVERGED if proof.converged else None
            best = self._found[goal].certificate if goal in self._found else None
            if status or best is None or proof.objective < best.objective:
                x, value, gradient = exact[goal.alpha]
                found = own.part_losses, proof, status, passes
                self._found[goal] = Estimate(columns, x, value, gradient, *found)
                problem.note(goal, self._found[goal])
            if status:
                self._open.remove(goal.alpha)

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
        for stale in set(self._open) - exact.keys():
            self._tilts.pop(stale, None)
            self._points.pop(stale, None)
        self._tilts |= {alpha: exact[alpha].gradient - sampled[alpha].gradient for alpha in exact}
        visited = [alpha for alpha in self._open if alpha in sampled]
        self._minimise({alpha: sampled[alpha] for alpha in visited})
        if renew and visited:
            self._renew_hessians(visited)
        if rest := [alpha for alpha in alphas if renew or alpha not in sampled]:
            guesses = [self._feasible(alpha, interpolated(self._points, alpha)) for alpha in rest]
            self._minimise(dict(zip(rest, self._loss.smooth(guesses), strict=True)))
        self._next = {alpha: self._points[alpha] for alpha in alphas}

    def _minimise(self, starts: dict[float, Evaluation]) -> None:
        enough = _UNCHECKED * self._certifiable
        solvers = [
            self._loss.minimise(alpha, interpolated(self._tilts, alpha), start, enough)
            for alpha, start in starts.items()
        ]
        self._points |= zip(starts, self._loss.run(solvers), strict=True)

    def _renew_hessians(self, alphas: list[float]) -> None:
        self._loss.hessians = {}
        for alpha in _at_most(self._n_hessians, alphas):
            self._loss.take_hessian(alpha, self._points[alpha])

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
