"""A working set for each fold. On wide data, each fold fits its own noise with its own columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dprox.arrays import Array
from dprox.solvers.fitting.continuation import Starts
from dprox.solvers.fitting.design import Design
from dprox.solvers.fitting.problem import Goal, Problem, by_fold
from dprox.solvers.restricted.gram import Gram
from dprox.solvers.working_sets.workspaces import Workspace, gather, solve_on

_DISAGREEMENT = 1.6  # all folds' columns over the largest set, from which sharing a set is slower


@dataclass(frozen=True)
class FoldSets:
    """Gram matrices last from round to round. Columns are held for one fold at a time."""

    design: Design
    sets: dict[int, Array]
    grams: dict[int, Gram]

    @cached_property
    def columns(self) -> Array:
        return np.unique(np.concatenate(list(self.sets.values())))

    @property
    def pay(self) -> bool:
        """More folds than parts could take more memory than a shared set."""
        largest = max(self.design.limits.first_set, *map(len, self.sets.values()))
        few = len(self.sets) <= self.design.shares.shape[1] + 1
        return few and len(self.columns) > _DISAGREEMENT * largest

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        """Starts and results are numbered as in the problem."""
        solved: Starts = {}
        for fold, path in by_fold(goals).items():
            solved |= solve_on(self._workspace(problem, fold), problem, path, starts)
        return solved

    def _workspace(self, problem: Problem, fold: int) -> Workspace:
        columns, old = self.sets[fold], self.grams.pop(fold, None)
        if old and np.isin(columns, old.columns).all():
            space: Workspace = old
        else:
            space = gather(self.design, problem, columns, len(problem.folds), old, fold)()
        if isinstance(space, Gram):
            self.grams[fold] = space
        return space
