"""The solver on cached columns, for sets whose Gram matrix would be larger than they are.

`column_path` certifies one alpha after another, by the proximal Newton steps of `column_newton`,
whose models `tiles.descent` solves. Memory is a few vectors for each thread.

The scheme is that of Friedman, Hastie and Tibshirani (2010), "Regularization paths for generalized
linear models via coordinate descent", with a line search and a duality gap.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.losses.cox import FoldRiskSets
from dprox.solvers.inner.column_cox import CoxColumnLoss
from dprox.solvers.inner.column_loss import ColumnLoss
from dprox.solvers.inner.column_model import KernelOffer
from dprox.solvers.inner.column_path import ColumnPath
from dprox.solvers.inner.continuation import nearest_start
from dprox.solvers.inner.row_kernel import RowKernel, kernel_applies
from dprox.solvers.inner.turns import Turns
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Estimate, Goal, Starts, by_fold, solved_before
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.workers import Load, Reused, Workers
from dprox.tiles.base import Tile
from dprox.tiles.dense import DenseTile

_MOST_SEGMENTS = 4  # of a fold's path that are solved at once; each begins far from its solution
# On dense columns, which mostly go to a matrix, reaching the first alpha of a segment costs as much
# as walking to it. Halving stages of 7 alphas doubled the work (benchmarks/survival.py, wider).
_SHORTEST_DENSE = 8
_WORK_GROWTH = 0.05  # what each further alpha adds to the work of a goal, as the support grows
# Up to these sizes, most calls are so short that threads gain by `Turns` (cells, default CV).
_SMALL_ENTRIES, _SMALL_MARGINS = 10_000_000, 20_000
_ORDINARY_TOL = 1e-6  # a looser one asks for a rough answer


class _Segment(NamedTuple):
    """Goals of one fold that one call solves in order."""

    goals: Sequence[Goal]
    starts: Starts
    before: Starts  # the solutions that lead up to the first goal
    room: int  # float64 values that it may hold for a Hessian
    polishes: bool  # whether a small fit goes beyond the tolerance
    turns: Turns
    kernel_folds: frozenset[int] | None  # that have a `RowKernel` so far, if one applies


@dataclass(frozen=True, eq=False)
class LocalColumns:
    """The tile's lines are the columns. The vectors have an entry, or a row, for each row of X.

    It takes any smooth loss, and any convex penalty with a `coordinate_form`.
    """

    tile: Tile
    target: Array
    weight: Array
    part: Array
    offset: Array | None
    shares: Array  # folds x parts: what a unit of weight in that part counts in the fold's mean
    workers: Workers = field(default_factory=Workers)
    at_once: int = 1  # segments whose vectors have room in one process
    room: int = 0  # float64 values for the Hessians of all of them
    kernels: dict[int, RowKernel] = field(default_factory=dict)  # of folds, kept between stages

    @classmethod
    def of(cls, design: Design, tile: Tile) -> "LocalColumns":
        """For columns that were fetched from this design."""
        rows, limits = design.vectors, design.limits
        vectors = rows["target"], rows["weight"], rows["part"], rows.get("offset")
        budget = limits.descent_threads, limits.matrix_entries // 4
        return cls(tile, *vectors, design.shares, design.workers, *budget)

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        """Certify the goals on these columns. `iterations` counts Newton steps.

        An estimate lists only its support and the columns near it in KKT score. Workers take
        folds or, where those are too few, segments of a fold's path.
        """
        entries = self.tile.nbytes if self.tile.sparse else prod(self.tile.shape)
        load = Load(entries * problem.width, len(goals), self.tile.nbytes, problem.penalty)
        workers, solved = self.workers.suited_to(load), Starts()
        at_once = min(self.at_once, workers.threads)
        slots = max(workers.slots * at_once // workers.threads, 1)
        polishes = len(goals) == 1 and problem.tol <= _ORDINARY_TOL
        small = entries <= _SMALL_ENTRIES and len(self.weight) * problem.width <= _SMALL_MARGINS
        room, turns = self.room // at_once, Turns(small and not workers.remote)
        ridge = kernel_applies(problem, (len(self.weight), problem.n_columns), room // 2)
        common = room, polishes, turns, frozenset(self.kernels) if ridge else None
        paths = by_fold(goals).values()
        count = min(-(-slots // max(len(paths), 1)), _MOST_SEGMENTS)
        shortest = _SHORTEST_DENSE if isinstance(self.tile, DenseTile) else 1
        segments = [
            _Segment(own, _own_starts(own, starts), solved_before(own[0], starts), *common)
            for path in paths
            for own in split_path(path, starts, count, shortest)
        ]
        reused = self._reused, Reused(problem.detached())
        with closing(
            workers.map(LocalColumns._solve_segment, segments, reused, at_once)
        ) as results:
            for goal, found in results:
                solved[goal] = found
                problem.note(goal, found)
        return {goal: solved[goal] for goal in goals}

    @cached_property
    def _reused(self) -> Reused:
        return Reused(replace(self, workers=Workers()), self.tile.nbytes)

    def _solve_segment(
        self, problem: Problem, segment: _Segment
    ) -> Generator[tuple[Goal, Estimate], None, None]:
        fold, parts = segment.goals[0].fold, (self.weight, self.part, self.shares.shape[1])
        # An overflow ends in a rejected step, or in a status.
        with segment.turns.taken(), np.errstate(all="ignore"):
            loss, offer = self._loss(problem, fold), None
            if segment.kernel_folds is not None:
                make = partial(self._kernel, problem, fold, loss)
                offer = KernelOffer(make, fold in segment.kernel_folds, segment.polishes)
            settings = segment.room, segment.polishes, segment.turns
            path = ColumnPath(problem, fold, loss, *settings, offer)
            path.resume(segment.before)
        for goal in segment.goals:
            with segment.turns.taken(), np.errstate(all="ignore"):
                found, losses = path.solve(goal, segment.starts.get(goal))
                found = found._replace(part_losses=loss.part_losses(losses, *parts))
            yield goal, found

    def _kernel(self, problem: Problem, fold: int, loss: ColumnLoss) -> RowKernel:
        """Half of the room is for the kernels that are kept, and half for those in use."""
        if fold in self.kernels:
            return self.kernels[fold]
        form = problem.penalty_at(1.0, fold).coordinate_form(problem.n_columns + 1)
        assert form is not None
        kernel = RowKernel.of(loss, form)
        if len(problem.folds) * kernel.size <= self.room // 2:
            self.kernels[fold] = kernel
        return kernel

    def _loss(self, problem: Problem, fold: int) -> ColumnLoss:
        n_rows = len(self.weight)
        target, weight = self.target.reshape(n_rows, -1), self.weight * self.shares[fold][self.part]
        offset = None if self.offset is None else self.offset.reshape(n_rows, -1)
        given = self.tile, problem.loss, problem.folds[fold], target, weight, offset
        if problem.loss.rowwise:
            return ColumnLoss(*given)
        risk_sets = FoldRiskSets(target, self.weight, self.part, self.shares)
        return CoxColumnLoss(risk_sets, fold, *given)


def split_path(path: Sequence[Goal], starts: Starts, count: int, shortest: int) -> list[list[Goal]]:
    """At most so many runs of a fold's goals, with about the same work in each.

    A run is at least `shortest` long, unless its first goal has a start of its own.
    """
    work = np.cumsum(1 + _WORK_GROWTH * np.arange(len(path)))
    cuts = np.unique(work.searchsorted(work[-1] * np.arange(1, count) / count, "right")).tolist()
    long_enough = len(path) >= count * shortest
    cuts = [cut for cut in cuts if cut and (long_enough or path[cut] in starts)]
    return [list(path[first:last]) for first, last in pairwise([0, *cuts, len(path)])]


def _own_starts(goals: Sequence[Goal], starts: Starts) -> Starts:
    """The first goal may start from another alpha's solution."""
    own = {goal: starts[goal] for goal in goals if goal in starts}
    return own | {goals[0]: first} if (first := nearest_start(goals[0], starts)) else own
