"""The solver on cached columns, for sets whose Gram matrix would be larger than they are.

`column_path` certifies one alpha after another, by the proximal Newton steps of `column_newton`,
whose models `tiles.descent` solves. Memory is a few vectors for each thread.

The scheme is that of Friedman, Hastie and Tibshirani (2010), "Regularization paths for generalized
linear models via coordinate descent", with a line search and a duality gap.
"""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from itertools import takewhile
from math import prod

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner.column_kernels import sum_by_part
from dprox.solvers.inner.column_loss import ColumnLoss
from dprox.solvers.inner.column_path import ColumnPath
from dprox.solvers.inner.continuation import nearest_start
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Goal, Starts, by_fold, solved_before
from dprox.solvers.problem.problem import Problem
from dprox.tiles.base import Tile

_MOST_CHAINS = 4  # that take a fold's alphas in turn; each one more makes all starts worse
_ORDINARY_TOL = 1e-6  # a looser one asks for a rough answer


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
    threads: int = 1
    room: int = 0  # float64 values that each thread may hold for a Hessian
    threaded_from: int = 0  # dense entries, each of which costs as much as a byte of a sparse one

    @classmethod
    def of(cls, design: Design, tile: Tile, threaded_from: int = 0) -> "LocalColumns":
        """For columns that were fetched from this design."""
        rows, threads = design.vectors, design.limits.descent_threads
        vectors = rows["target"], rows["weight"], rows["part"], rows.get("offset")
        room = design.limits.matrix_entries // (4 * threads)
        return cls(tile, *vectors, design.shares, threads, room, threaded_from)

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        """Certify the goals on these columns. `iterations` counts Newton steps.

        An estimate lists only its support and the columns near it in KKT score. Threads take
        folds or, where those are too few, a fold's alphas in turn.
        """
        paths, solved = by_fold(goals), Starts()
        polishes = len(goals) == 1 and problem.tol <= _ORDINARY_TOL
        lock, failed = threading.Lock(), threading.Event()
        entries = self.tile.nbytes if self.tile.sparse else prod(self.tile.shape)
        threads = self.threads if entries * problem.width >= self.threaded_from else 1
        stride = min(-(-threads // max(len(paths), 1)), _MOST_CHAINS)

        @np.errstate(all="ignore")  # an overflow ends in a rejected step, or in a status
        def walk(chain: Sequence[Goal]) -> None:
            loss = self._loss(problem, chain[0].fold)
            path = ColumnPath(problem, chain[0].fold, loss, self.room, polishes)
            path.resume(solved_before(chain[0], starts) if stride == 1 else {})
            for goal in takewhile(lambda goal: not failed.is_set(), chain):
                start = nearest_start(goal, starts) if goal is chain[0] else starts.get(goal)
                found, losses = path.solve(goal, start)
                found = found._replace(part_losses=self._part_losses(losses))
                with lock:
                    solved[goal] = found
                    problem.note(goal, found)

        chains = [path[k::stride] for path in paths.values() for k in range(min(stride, len(path)))]
        if threads == 1 or len(chains) <= 1:
            for chain in chains:
                walk(chain)
            return solved
        with ThreadPoolExecutor(threads) as pool:
            try:
                for future in as_completed([pool.submit(walk, chain) for chain in chains]):
                    future.result()
            finally:
                failed.set()  # any other thread stops at its next goal
        return {goal: solved[goal] for goal in goals}

    def _loss(self, problem: Problem, fold: int) -> ColumnLoss:
        n_rows = len(self.weight)
        target, weight = self.target.reshape(n_rows, -1), self.weight * self.shares[fold][self.part]
        offset = None if self.offset is None else self.offset.reshape(n_rows, -1)
        return ColumnLoss(self.tile, problem.loss, problem.folds[fold], target, weight, offset)

    def _part_losses(self, losses: Array) -> Array:
        return sum_by_part(losses, self.weight, self.part, self.shares.shape[1])
