"""The pass that certifies working-set solutions on all columns."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dprox.arrays import Array
from dprox.solvers.fitting.design import Design
from dprox.solvers.fitting.problem import Estimate, Goal, Problem, by_fold
from dprox.solvers.outcome import Certificate
from dprox.solvers.smooth import Evaluation
from dprox.solvers.working_sets.interpolation import sensitivities, stretches

_TAIL_ALLOWANCE = 1.2  # over the derivatives of the model without any penalised column
_ROOM_USED = 0.7
_ROUGH_ERROR = 2e-4  # about the most that float32 products add to a correlation
_ROUGH_RANGE = 1e9  # of magnitudes, within which those products neither overflow nor vanish


class Check:
    """Gives each goal's certificate, and each column's rank: for each fold, if sets may differ.

    An estimate brings its exact value, and its exact gradient on its own set. For the other
    columns, a gradient that is overstated by its rounding error keeps the gap an upper bound.
    """

    def __init__(
        self,
        design: Design,
        problem: Problem,
        goals: Sequence[Goal],
        estimates: Mapping[Goal, Estimate],
        ranking: Array,
        exact: bool,
    ) -> None:
        """The `ranking` so far tells which columns have room for the error of interpolating."""
        least = design.limits.interpolation
        room = np.fmax(_ROOM_USED * (1 - ranking), least) if least and len(goals) > 1 else None
        self._design = design
        self._problem = problem
        self._estimates = estimates
        self._rough = not exact and _rough_will_do(problem, goals)
        self._tails_held = True  # the rows' derivatives are as small as `_not_rare` takes them
        self._stretches = [
            stretch
            for path in by_fold(goals).values()
            for stretch in stretches(problem, path, [estimates[goal] for goal in path], room)
        ]
        self.certificates: dict[Goal, Certificate] = {}
        n_rankings = len(problem.folds) if design.limits.small_steps else 1
        self.ranks = np.zeros((n_rankings, problem.n_columns))

    def run(self) -> "Check":
        columns = self._not_rare()
        doubts = self._check_knots(columns)
        if columns is not None and not self._tails_held:
            doubts = self._check_knots(None)
        for goals, suspects in doubts:
            for _ in self._pulls(goals, self._with_sets(suspects, goals[:1])):
                pass
        if self._rough and np.isnan(self.ranks).any():  # a row without weight overflowed float32
            self._rough, self.ranks[:] = False, 0.0
            return self.run()
        self.ranks[np.isnan(self.ranks)] = np.inf
        return self

    def _check_knots(self, columns: Array | None) -> list[tuple[list[Goal], Array]]:
        """For each fold that has any, the goals in doubt, and a mask of the columns that are."""
        problem, chosen = self._problem, np.s_[:] if columns is None else columns
        doubted: dict[int, list[Goal]] = defaultdict(list)
        suspects: dict[int, Array] = defaultdict(lambda: np.zeros(problem.n_columns, bool))
        knots, fold, before = [stretch.knot for stretch in self._stretches], None, np.empty(0)
        for stretch, pulls in zip(self._stretches, self._pulls(knots, columns), strict=True):
            if stretch.between:
                if stretch.knot.fold != fold:
                    fold, sensitivity = stretch.knot.fold, sensitivities(problem, stretch.knot.fold)
                risky = np.zeros(problem.n_columns, bool)
                risky[chosen] = ~(
                    np.maximum(before, pulls) + stretch.slack * sensitivity[chosen] < 1
                )
                risky[self._estimates[stretch.knot].columns] = False
                if risky.any():
                    doubted[fold] += stretch.between
                    suspects[fold] |= risky
                self.certificates.update({goal: self._as_on_set(goal) for goal in stretch.between})
            before = pulls
        return [(goals, suspects[fold]) for fold, goals in doubted.items()]

    def _as_on_set(self, goal: Goal) -> Certificate:
        """The certificate of a goal for which no other column is pulled hard enough to count."""
        proof = self._estimates[goal].certificate
        assert proof
        return self._problem.judge(goal, proof)

    def _pulls(self, goals: Sequence[Goal], columns: Array | None) -> Iterator[Array]:
        """Certify these goals on these columns (None for all), and give the pulls on them."""
        problem, estimates = self._problem, [self._estimates[goal] for goal in goals]
        chosen = np.s_[:] if columns is None else columns
        if columns is not None:
            positions = np.zeros(problem.n_columns, np.intp)
            positions[columns] = np.arange(len(columns))
            estimates = [estimate.renumbered(positions) for estimate in estimates]
            problem = problem.restrict(columns)
        points = problem.points(goals, estimates)
        passing = self._design.evaluate(problem.loss, points, self._rough, columns)
        for goal, estimate, sums in zip(goals, estimates, passing, strict=True):
            fold, ranks = problem.folds[goal.fold], self.ranks[goal.fold % len(self.ranks)]
            gradient = fold.frame.gradient(sums)
            gradient[np.append(estimate.columns, -1)] = estimate.gradient
            point = Evaluation(estimate.padded(problem.n_columns), estimate.value, gradient)
            penalty, on_set = problem.penalty_at(goal.alpha), estimate.certificate
            rounding = on_set and on_set.rounding
            self.certificates[goal] = problem.certify(goal, penalty, point, rounding=rounding)
            centring = np.abs(sums.intercept_gradient).max()  # a column's mean is below its bulk
            self._tails_held &= bool(sums.tail + centring <= _TAIL_ALLOWANCE * fold.tail)
            pulls = problem.pulls(goal.alpha, gradient)
            ranks[chosen] = np.maximum(ranks[chosen], pulls)
            yield pulls

    def _not_rare(self) -> Array | None:
        """The columns of sparse data that are not too rare to violate optimality; None for all."""
        problem, knots = self._problem, [stretch.knot for stretch in self._stretches]
        suspects = np.zeros(problem.n_columns, bool)
        for number, alpha in dict(knots).items():  # each fold's last alpha, which is its smallest
            fold = problem.folds[number]
            if fold.frame.bulk is None or not 1 / _ROUGH_RANGE < fold.tail < _ROUGH_RANGE:
                return None
            pulls = problem.largest_pulls(alpha, _TAIL_ALLOWANCE * fold.tail * fold.frame.bulk)
            if slack := max(s.slack for s in self._stretches if s.knot.fold == number):
                pulls += slack * sensitivities(problem, number)
            suspects |= ~(pulls < 1)
        columns = self._with_sets(suspects, knots)
        return columns if len(columns) < problem.n_columns / 2 else None

    def _with_sets(self, mask: Array, goals: Sequence[Goal]) -> Array:
        for goal in goals:
            mask[self._estimates[goal].columns] = True
        return self._problem.penalty.closure(np.flatnonzero(mask))


def _rough_will_do(problem: Problem, goals: Sequence[Goal]) -> bool:
    """Whether float32 can hold the products, and errs by much less than any threshold."""
    fold = problem.folds[0]
    if fold.frame.bulk is not None:  # sparse products are in float64 anyway
        return False
    sizes = np.append(fold.frame.magnitude * fold.frame.scale, fold.spread)
    if sizes.max() > _ROUGH_RANGE or sizes[sizes > 0].min(initial=1) < 1 / _ROUGH_RANGE:
        return False
    errors = _ROUGH_ERROR * fold.spread * fold.frame.magnitude
    pulls = problem.largest_pulls(min(goal.alpha for goal in goals), errors)
    return bool((pulls[np.isfinite(pulls)] < 0.1).all())
