"""Least squares on a working set, from its Gram matrix alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner.cholesky import copy_submatrix
from dprox.solvers.inner.gram_parts import GramParts
from dprox.solvers.problem.design import Design, Moments, Sums
from dprox.solvers.problem.goals import Goal, Starts, by_fold, of_fold
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import GramMatrices
from dprox.solvers.problem.workers import Load, Reused, Workers

_FOLD_MATRICES = 3  # that a fold holds while it is solved: its own, a factor and a tableau


class Gram:
    """Some columns of a design, as a Gram matrix for each group of its parts."""

    def __init__(self, design: Design, columns: Array, groups: Array, matrices: Array) -> None:
        self.design, self.columns = design, columns
        self.parts = GramParts.of(design, columns, groups, matrices)
        self._reused = Reused(self.parts, matrices.nbytes)

    @classmethod
    def extending(
        cls, old: "Gram | None", design: Design, columns: Array, groups: Array
    ) -> tuple[GramMatrices, Callable[[Array], "Gram"]]:
        """The request for these columns, and what makes a `Gram` of its answer.

        What `old` holds for the same groups is not computed again.
        """
        if old is None:
            return GramMatrices(columns, 0, groups), partial(cls, design, columns, groups)
        staying, known = np.flatnonzero(np.isin(old.columns, columns)), old.parts
        ordered = np.append(old.columns[staying], np.setdiff1d(columns, old.columns))
        rows = np.append(np.arange(known.lead), known.lead + staying)

        def extended(border: Array) -> "Gram":
            return cls(design, ordered, groups, _bordered(known.matrices, rows, border))

        return GramMatrices(ordered, len(rows), groups), extended

    def moments(self) -> Moments:
        return self.parts.moments()

    def evaluate(self, points: Points) -> Iterator[Sums]:
        return self.parts.evaluate(points)

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        """Workers take a fold each. One fold alone stays here, with all of the driver's cores."""
        tasks = [(path, of_fold(starts, fold)) for fold, path in by_fold(goals).items()]
        matrices, limits, workers = self.parts.matrices, self.design.limits, self.design.workers
        own = _FOLD_MATRICES * matrices[0].size
        at_once = max((limits.matrix_entries - matrices.size) // own, 1)
        load = Load(own, len(goals), matrices.nbytes, problem.penalty)
        takers = workers.suited_to(load) if len(tasks) > 1 else Workers()
        alone = not takers.remote and min(takers.slots, at_once) == 1
        solve = partial(GramParts.solve_fold, threads=limits.driver_threads if alone else 1)
        results = takers.map(solve, tasks, [self._reused, Reused(problem.detached())], at_once)
        solved = Starts()
        with workers.factoring(len(self.columns)) if alone else nullcontext(), closing(results):
            for found in results:
                solved |= found
        return solved


@dataclass(frozen=True)
class GramByFolds:
    """Where not all folds' matrices fit at once, each pass takes those of as many as do."""

    design: Design
    columns: Array

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        solved: Starts = {}
        paths, limits, size = by_fold(goals), self.design.limits, len(self.columns)
        while paths:
            folds = list(paths)
            while len(folds) > 1 and size > limits.gram_columns(
                len(part_groups(self.design, folds))
            ):
                folds.pop()
            request, make = Gram.extending(
                None, self.design, self.columns, part_groups(self.design, folds)
            )
            own = [goal for fold in folds for goal in paths.pop(fold)]
            solved |= make(*self.design.sweep(request)).solve(problem, own, starts)
        return solved


def part_groups(design: Design, folds: list[int]) -> Array:
    """The parts that these folds train on, joined where each fold takes both or neither."""
    trains = design.shares[folds].T > 0
    patterns, firsts = np.unique(trains, axis=0, return_index=True)
    patterns = patterns[np.argsort(firsts)]
    return (patterns[patterns.any(axis=1), None] == trains).all(axis=2).astype(np.float64)


def _bordered(matrices: Array, rows: Array, border: Array) -> Array:
    """These rows and columns of each matrix, extended by the border's rows and their mirror."""
    known, size = len(rows), border.shape[2]
    grown = np.empty((len(matrices), size, size))
    for whole, old, new in zip(grown, matrices, border, strict=True):
        copy_submatrix(old, rows, rows, whole)
        whole[known:], whole[:known, known:] = new, new[:, :known].T
    return grown
