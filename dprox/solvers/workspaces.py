"""Gathered columns, and the ways to solve on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Protocol

import numpy as np

from dprox.arrays import Array
from dprox.losses.base import Loss
from dprox.solvers.continuation import Solver, Starts, along_paths, data_solver
from dprox.solvers.design import Design
from dprox.solvers.fista import fista
from dprox.solvers.gram import Gram
from dprox.solvers.newton import Newton
from dprox.solvers.problem import DataSmooth, Goal, Problem

_FEW_GOALS = 4  # too few to pay for the exact Gram matrix of a large set


class Workspace(Protocol):
    @property
    def columns(self) -> Array: ...

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        """The problem and the starts are numbered within the columns, and so is the result."""


@dataclass(frozen=True)
class Kept:
    """A view of the columns themselves."""

    design: Design
    columns: Array

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        return dict(along_paths(problem, goals, starts, partial(self._solver, problem)))

    def _solver(self, problem: Problem, fold: int) -> Solver:
        smooth = DataSmooth(self.design, problem, fold)
        if problem.penalty.convex:
            return data_solver(problem, smooth, Newton(self.design, problem, fold, smooth))
        scaling = problem.folds[fold].scaling
        return data_solver(problem, smooth, partial(fista, smooth, scaling=scaling))


def uses_gram(design: Design, loss: Loss, n_columns: int, n_goals: int) -> bool:
    limits = design.limits
    largest = limits.gram if n_goals > _FEW_GOALS else min(limits.newton_above, limits.gram)
    return loss.quadratic and n_columns <= largest


def gather(
    design: Design, loss: Loss, columns: Array, n_goals: int, old: Workspace | None = None
) -> Callable[[], Workspace]:
    """Request the workspace that suits these columns, reusing what the old one holds."""
    if uses_gram(design, loss, len(columns), n_goals):
        return cache(Gram.request(design, columns, old if isinstance(old, Gram) else None))
    view = design.restrict(columns)
    return cache(lambda: Kept(view(), columns))


def solve_on(space: Workspace, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
    """Solve with all other columns at zero. Starts and results are numbered as in the problem."""
    columns = space.columns
    inner = problem.restrict(columns)
    if inner is problem:
        return space.solve(problem, goals, starts)
    positions = np.full(problem.n_columns, -1)
    positions[columns] = np.arange(len(columns))
    own = {goal: starts[goal].within(positions) for goal in goals if goal in starts}
    return {
        goal: found.renumbered(columns) for goal, found in space.solve(inner, goals, own).items()
    }
