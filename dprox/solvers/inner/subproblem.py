"""The problem on a working set, with every other column held at zero."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from dprox.arrays import Array
from dprox.solvers.problem.goals import Goal, Starts
from dprox.solvers.problem.problem import Problem


class Subproblem(Protocol):
    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        """The problem and the starts are numbered within the set, and so is the result.

        The starts may include solutions at larger alphas, which show where a path is heading.
        """


def solve_on(
    columns: Array,
    solve: Callable[[Problem, Sequence[Goal], Starts], Starts],
    problem: Problem,
    goals: Sequence[Goal],
    starts: Starts,
) -> Starts:
    """Call a subproblem's `solve`, with starts and results numbered as in the whole problem."""
    inner = problem.restrict(columns)
    if inner is problem:
        solved = solve(problem, goals, starts)
        return {goal: solved[goal] for goal in goals}
    positions = np.full(problem.n_columns, -1)
    positions[columns] = np.arange(len(columns))
    solved = solve(inner, goals, {goal: start.within(positions) for goal, start in starts.items()})
    return {goal: solved[goal].renumbered(columns) for goal in goals}
