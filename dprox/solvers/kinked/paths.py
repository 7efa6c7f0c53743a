"""The paths of several folds, an alpha at a time, so that each pass serves them all."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

from dprox.solvers.inner.continuation import Continuation, GoalSolver
from dprox.solvers.inner.lockstep import together
from dprox.solvers.kinked.smoothing import Smoothing
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Estimate, Goal, Starts, by_fold, of_fold
from dprox.solvers.problem.problem import Problem

_VECTORS = 16  # as long as the data, which each fold holds while the others take their turns


def in_lockstep(
    design: Design,
    problem: Problem,
    goals: Sequence[Goal],
    starts: Starts,
    solver_for: Callable[[int], GoalSolver],
    closed: Starts,
) -> Iterator[tuple[Goal, Estimate]]:
    """`along_paths` for `Smoothing`, with as many folds at once as the memory allows."""
    folds = list(by_fold(goals))
    (n_rows, n_columns), limits = design.shape, design.limits
    side = min((n_columns + 1) * problem.width, limits.gram_columns())  # of a fold's Hessian
    size = max(limits.hessian_entries // (_VECTORS * n_rows * problem.width + side**2), 1)
    for first in range(0, len(folds), size):
        solvers = {fold: cast(Smoothing, solver_for(fold)) for fold in folds[first : first + size]}
        paths = {fold: Continuation(problem, starts, of_fold(closed, fold)) for fold in solvers}
        # A fold that can fetch rows can answer every kind of question.
        reply = max(solvers.values(), key=lambda solver: solver.near_rows is not None).reply
        for alpha in sorted({goal.alpha for goal in goals}, reverse=True):
            due = [goal for goal in goals if goal.alpha == alpha and goal.fold in solvers]
            solving = [solvers[g.fold].solve(g, *paths[g.fold].start(g)) for g in due]
            for goal, found in zip(due, together(solving, reply), strict=True):
                yield goal, paths[goal.fold].record(goal, found)
