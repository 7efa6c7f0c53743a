"""The pass that certifies working-set solutions on all columns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dprox.arrays import Array
from dprox.solvers.outcome import Certificate
from dprox.solvers.path.interpolation import segments, sensitivities
from dprox.solvers.path.path_bound import bound_saves_passes, columns_in_doubt
from dprox.solvers.path.route import interpolation_room
from dprox.solvers.path.spread_check import Checked, SpreadCheck
from dprox.solvers.path.state import PathState
from dprox.solvers.problem.design import Design, Sums
from dprox.solvers.problem.goals import Estimate, Goal, Starts, by_fold, in_batches
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import Gradients
from dprox.solvers.problem.screening import certify_screened, spares_anchors

_NORM_ALLOWANCE = 1.2  # over the derivatives of the model without any penalised column
_ROOM_USED = 0.7  # of the distance from a column's last score to 1, that interpolation may take
_MOST_ROUNDING = 0.1  # of a score, since descent reports no gradient that scores below 0.9
_ROUGH_RANGE = 1e9  # of magnitudes, within which float32 products neither overflow nor vanish


def check(design: Design, state: PathState, goals: Sequence[Goal]) -> Checked:
    """Each goal's certificate on all columns, and each column's largest KKT score.

    An estimate brings its exact value, and its exact gradient on its own set. For the other
    columns, a gradient that is overstated by its rounding error keeps the gap an upper bound.
    """
    problem, least = state.problem, interpolation_room(design.limits)
    # The scores so far tell which columns have room for the error of interpolating.
    room = np.fmax(_ROOM_USED * (1 - state.scores), least) if least and len(goals) > 1 else None
    state.exact = state.exact or not _rough_will_do(problem, goals, design.limits.single_rounding)
    of_estimates = partial(_check_estimates, room=room, rough=not state.exact)
    if state.spread_check is None:
        state.spread_check = SpreadCheck.if_quicker(design, problem, len(state.open))
    if state.spread_check:
        return state.spread_check.run(of_estimates, goals, state.estimates)
    return of_estimates(design, problem, {goal: state.estimates[goal] for goal in goals})


def _check_estimates(
    design: Design, problem: Problem, estimates: Starts, room: Array | None, rough: bool
) -> Checked:
    return _Check(design, problem, estimates, room, rough).run()


class _Check:
    """One check. `room` is what interpolation may add to each score; `rough` allows float32."""

    def __init__(
        self, design: Design, problem: Problem, estimates: Starts, room: Array | None, rough: bool
    ) -> None:
        self._design = design
        self._problem = problem
        self._estimates = estimates
        self._rough = rough
        self._norms_held = True  # the rows' derivatives are as small as `_not_rare` takes them
        self._segments = [
            segment
            for path in by_fold(list(estimates)).values()
            for segment in segments(problem, path, [estimates[goal] for goal in path], room)
        ]
        self.certificates: dict[Goal, Certificate] = {}
        self.scores = np.zeros(problem.n_columns)

    def run(self) -> Checked:
        columns, ends = self._not_rare(), [segment.end for segment in self._segments]
        if bounded := bound_saves_passes(self._design, self._problem, ends, columns):
            in_doubt = columns_in_doubt(self._design, self._problem, self._estimates)
            columns = self._with_sets(in_doubt, ends)
        doubts = self._check_ends(columns)
        if columns is not None and not (bounded or self._norms_held):
            doubts = self._check_ends(None)
        for goals, suspects in doubts:
            for _ in self._certified(goals, self._with_sets(suspects, goals[:1])):
                pass
        if self._rough and np.isnan(self.scores).any():  # a row without weight overflowed float32
            self._rough, self.scores[:] = False, 0.0
            return self.run()
        self.scores[np.isnan(self.scores)] = np.inf
        return self.certificates, self.scores

    def _check_ends(self, columns: Array | None) -> list[tuple[list[Goal], Array]]:
        """For each fold that has any, the goals in doubt, and a mask of the columns that are."""
        problem, chosen = self._problem, np.s_[:] if columns is None else columns
        doubted: dict[int, list[Goal]] = defaultdict(list)
        suspects: dict[int, Array] = defaultdict(lambda: np.zeros(problem.n_columns, bool))
        ends, fold, before = [segment.end for segment in self._segments], None, np.empty(0)
        for segment, scores in zip(self._segments, self._certified(ends, columns), strict=True):
            if segment.between:
                if segment.end.fold != fold:
                    fold, sensitivity = segment.end.fold, sensitivities(problem, segment.end.fold)
                risky = np.zeros(problem.n_columns, bool)
                risky[chosen] = ~(
                    np.maximum(before, scores) + segment.slack * sensitivity[chosen] < 1
                )
                risky[self._estimates[segment.end].columns] = False
                if risky.any():
                    doubted[fold] += segment.between
                    suspects[fold] |= risky
                self.certificates.update({goal: self._as_on_set(goal) for goal in segment.between})
            before = scores
        return [(goals, suspects[fold]) for fold, goals in doubted.items()]

    def _as_on_set(self, goal: Goal) -> Certificate:
        """The certificate of a goal for which no other column scores high enough to count."""
        proof = self._estimates[goal].certificate
        assert proof
        return self._problem.judge(goal, proof)

    def _certified(self, goals: Sequence[Goal], columns: Array | None) -> Iterator[Array]:
        """Certify these goals on these columns (None for all), and give the scores on them."""
        problem, chosen = self._problem, np.s_[:] if columns is None else columns
        positions = None
        if columns is not None:
            if all(spares_anchors(problem, goal, self._estimates[goal]) for goal in goals):
                problem = replace(problem, folds=[replace(f, anchors=()) for f in problem.folds])
            positions, problem = np.zeros(problem.n_columns, np.intp), problem.restrict(columns)
            positions[columns] = np.arange(len(columns))
        for goal, estimate, sums in self._evaluated(problem, goals, columns, positions):
            fold = problem.folds[goal.fold]
            gradient = fold.standardization.gradient(sums)
            gradient[np.append(estimate.columns, -1)] = estimate.gradient
            penalty = problem.penalty_at(goal.alpha, goal.fold)
            scores = problem.scores(goal.alpha, gradient)
            given = penalty, estimate, gradient, scores
            self.certificates[goal] = certify_screened(problem, goal, *given)
            # Centring adds at most |mean| * |sum of residuals| to the gradient.
            centring = np.abs(sums.intercept_gradient).max()
            self._norms_held &= bool(
                sums.residual_norm16 + centring <= _NORM_ALLOWANCE * fold.residual_norm16
            )
            self.scores[chosen] = np.maximum(self.scores[chosen], scores)
            yield scores

    def _evaluated(
        self,
        problem: Problem,
        goals: Sequence[Goal],
        columns: Array | None,
        positions: Array | None,
    ) -> Iterator[tuple[Goal, Estimate, Sums]]:
        for batch in in_batches(goals, self._estimates, self._design.limits):
            estimates = [self._estimates[goal] for goal in batch]
            if positions is not None:
                estimates = [estimate.renumbered(positions) for estimate in estimates]
            request = Gradients(
                problem.loss, problem.points(batch, estimates), self._rough, columns
            )
            sums, _ = self._design.evaluate_with(request)
            yield from zip(batch, estimates, sums, strict=True)

    def _not_rare(self) -> Array | None:
        """The columns of sparse data that are not too rare to violate optimality; None for all."""
        problem, ends = self._problem, [segment.end for segment in self._segments]
        suspects = np.zeros(problem.n_columns, bool)
        for number, alpha in dict(ends).items():  # each fold's last alpha, which is its smallest
            fold = problem.folds[number]
            if (
                fold.standardization.column_norm is None
                or not 1 / _ROUGH_RANGE < fold.residual_norm16 < _ROUGH_RANGE
            ):
                return None
            scores = problem.largest_scores(
                alpha, _NORM_ALLOWANCE * fold.residual_norm16 * fold.standardization.column_norm
            )
            if slack := max(s.slack for s in self._segments if s.end.fold == number):
                scores += slack * sensitivities(problem, number)
            suspects |= ~(scores < 1)
        columns = self._with_sets(suspects, ends)
        return columns if len(columns) < problem.n_columns / 2 else None

    def _with_sets(self, mask: Array, goals: Sequence[Goal]) -> Array:
        for goal in goals:
            mask[self._estimates[goal].columns] = True
        return self._problem.penalty.closure(np.flatnonzero(mask))


def _rough_will_do(problem: Problem, goals: Sequence[Goal], rounding: float) -> bool:
    """Whether float32 can hold the products, and errs by much less than any threshold."""
    fold = problem.folds[0]
    if not rounding:
        return False
    sizes = np.append(
        fold.standardization.magnitude * fold.standardization.scale, fold.residual_rms
    )
    if sizes.max() > _ROUGH_RANGE or sizes[sizes > 0].min(initial=1) < 1 / _ROUGH_RANGE:
        return False
    errors = rounding * fold.residual_rms * fold.standardization.magnitude
    scores = problem.largest_scores(min(goal.alpha for goal in goals), errors)
    return bool((scores[np.isfinite(scores)] < _MOST_ROUNDING).all())
