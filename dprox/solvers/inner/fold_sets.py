"""Least squares on kept columns of wide data, where each fold has a Gram matrix of its own few.

Each fold fits its own noise, so the folds together use several times as many columns as any one.
A matrix of them all would cost the square of that.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner.continuation import nearest_start
from dprox.solvers.inner.gram import Gram, part_groups
from dprox.solvers.inner.kept import KeptColumns
from dprox.solvers.inner.subproblem import solve_on
from dprox.solvers.outcome import Status
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Estimate, Goal, Starts, by_fold, in_batches, of_fold
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.scores import count_outside, grow
from dprox.solvers.problem.screening import certify_screened

_LIKELY = 0.95  # the KKT score from which a column joins its fold's set
_FEWEST_NEW = 16  # columns in a round, so that the loop ends
_MOST_RENEWALS = 20  # of a set that has outgrown its room, for the same reason


@dataclass(frozen=True)
class FoldSets:
    """A subproblem on a view of the columns, which is cheap to read again and again."""

    design: Design

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        solved = Starts()
        for fold, path in by_fold(goals).items():
            solved |= self._solve_fold(problem, path, of_fold(starts, fold))
        return solved

    def _solve_fold(self, problem: Problem, path: Sequence[Goal], starts: Starts) -> Starts:
        """Grow the fold's set until its solutions hold on all the kept columns."""
        design, limits, last = self.design, self.design.limits, path[-1]
        origin = Estimate(np.arange(problem.n_columns), problem.folds[last.fold].origin)
        nearest = nearest_start(last, starts) or origin
        (gradient,) = self._gradients(problem, {last: nearest})
        scores = problem.scores(last.alpha, gradient)
        columns, gram, renewals = _in_use(problem, starts), None, 0
        groups, room = part_groups(design, [last.fold]), limits.gram_columns()
        while True:
            columns = _grown(problem, columns, scores, max(len(columns), limits.first_set))
            if len(columns) > room:  # the idle columns make way
                used, renewals = _in_use(problem, starts), renewals + 1
                columns = _grown(problem, used, scores, max((room - len(used)) // 2, 1))
            if len(columns) > room or renewals > _MOST_RENEWALS:
                return KeptColumns(design).solve(problem, path, starts)
            request, make = Gram.extending(gram, design, columns, groups)
            gram = make(*design.sweep(request))
            on_set = solve_on(gram.columns, partial(_on_gram, gram), problem, path, starts)
            solved, scores = self._certified(problem, on_set)
            complete = not count_outside(scores, 1, columns)
            if all(_is_final(found, complete) for found in solved.values()):
                return solved
            if len(columns) == problem.n_columns:
                return on_set
            starts = starts | on_set

    def _certified(self, problem: Problem, on_set: Starts) -> tuple[Starts, Array]:
        """With certificates on all the kept columns, and each column's largest KKT score."""
        solved, largest = Starts(), np.zeros(problem.n_columns)
        gradients = self._gradients(problem, on_set)
        for (goal, found), gradient in zip(on_set.items(), gradients, strict=True):
            gradient[np.append(found.columns, -1)] = found.gradient
            scores = problem.scores(goal.alpha, gradient)
            penalty = problem.penalty_at(goal.alpha, goal.fold)
            proof = certify_screened(problem, goal, penalty, found, gradient, scores)
            solved[goal], largest = found._replace(certificate=proof), np.fmax(largest, scores)
        return solved, largest

    def _gradients(self, problem: Problem, estimates: Starts) -> Iterator[Array]:
        for goals in in_batches(list(estimates), estimates, self.design.limits):
            points = problem.points(goals, [estimates[goal] for goal in goals])
            for goal, sums in zip(goals, self.design.evaluate(problem.loss, points), strict=True):
                yield problem.folds[goal.fold].standardization.gradient(sums)


def _in_use(problem: Problem, starts: Starts) -> Array:
    free = problem.penalty.free(problem.n_columns)
    return np.unique(np.concatenate([free, *(start.support for start in starts.values())]))


def _grown(problem: Problem, columns: Array, scores: Array, most: int) -> Array:
    return grow(columns, scores, _LIKELY, _FEWEST_NEW, most, problem.penalty)


def _on_gram(gram: Gram, problem: Problem, path: Sequence[Goal], starts: Starts) -> Starts:
    """Without BLAS threads, which take ten times as long over these factors on a busy machine."""
    (solved,) = gram.parts.solve_fold(problem, (path, starts), threads=1)
    return solved


def _is_final(found: Estimate, complete: bool) -> bool:
    """Whether more columns would not help. The status is that of the solve on the fold's set."""
    assert found.certificate
    return found.certificate.converged if found.status is Status.CONVERGED else complete
