"""The paths of several folds, an alpha at a time, so that one pass checks that alpha in all."""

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
    size = max(design.limits.hessian_entries // (_VECTORS * design.shape[0]), 1)
    for first in range(0, len(folds), size):
        solvers = {fold: cast(Smoothing, solver_for(fold)) for fold in folds[first : first + size]}
        paths = {fold: Continuation(problem, starts, of_fold(closed, fold)) for fold in solvers}
        # Only a fold that can fetch rows asks anything, and any such fold can reply to all.
        reply = max(solvers.values(), key=lambda solver: solver.near_rows is not None).reply
        for alpha in sorted({goal.alpha for goal in goals}, reverse=True):
            due = [goal for goal in goals if goal.alpha == alpha and goal.fold in solvers]
            solving = [solvers[g.fold].solve(g, *paths[g.fold].start(g)) for g in due]
            for goal, found in zip(due, together(solving, reply), strict=True):
                yield goal, paths[goal.fold].record(goal, found)
