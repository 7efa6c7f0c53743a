"""The problem on a working set, with every other column held at zero."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from dprox.arrays import Array
from dprox.solvers.problem.goals import Goal, Starts
from dprox.solvers.problem.problem import Problem


class Subproblem(Protocol):
    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        """The problem and the starts are numbered within the set, and so is the result."""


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
        return solve(problem, goals, starts)
    positions = np.full(problem.n_columns, -1)
    positions[columns] = np.arange(len(columns))
    own = {goal: starts[goal].within(positions) for goal in goals if goal in starts}
    return {goal: found.renumbered(columns) for goal, found in solve(inner, goals, own).items()}
