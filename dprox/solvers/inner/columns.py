"""The solver on cached columns, for sets whose Gram matrix would be larger than they are.

`column_path` certifies one alpha after another, by the proximal Newton steps of `column_newton`,
whose models `tiles.descent` solves. Memory is a few vectors for each thread.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner.column_loss import ColumnLoss
from dprox.solvers.inner.column_path import ColumnPath
from dprox.solvers.problem.problem import Estimate, Goal, Problem, Starts, by_fold
from dprox.tiles.base import Tile

_MOST_CHAINS = 4  # that take a fold's alphas in turn; each one more makes all starts worse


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

    def solve(
        self,
        problem: Problem,
        goals: Sequence[Goal],
        starts: Starts,
        enough: Callable[[Goal, Estimate], bool] | None = None,
    ) -> Starts:
        """Certify the goals on these columns. `iterations` counts Newton steps.

        An estimate lists only its support and the columns near it in KKT score. Once `enough` is
        true of a solution, the later goals of its fold are left out. It and `problem.note` are
        called by one thread at a time.
        """
        paths, solved, lock = by_fold(goals), {}, threading.Lock()
        ends = {fold: len(path) for fold, path in paths.items()}
        stride = min(-(-self.threads // max(len(paths), 1)), _MOST_CHAINS)

        def walk(fold: int, first: int) -> None:
            path, own = ColumnPath(problem, fold, self._loss(problem, fold)), paths[fold]
            for position in range(first, len(own), stride):
                if position >= ends[fold]:
                    return
                goal = own[position]
                start = starts.get(goal) or (_nearest(goal, starts) if position == first else None)
                found, losses = path.solve(goal, start)
                found = found._replace(part_losses=self._part_losses(losses))
                with lock:
                    if position < ends[fold]:
                        problem.note(goal, found)
                        solved[goal] = found
                        if enough is not None and enough(goal, found):
                            ends[fold] = position + 1

        chains = [(fold, first) for fold in paths for first in range(min(stride, ends[fold]))]
        if self.threads == 1 or len(chains) <= 1:
            for chain in chains:
                walk(*chain)
            return solved
        with ThreadPoolExecutor(self.threads) as pool:
            futures = [pool.submit(walk, *chain) for chain in chains]
            try:
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            except BaseException:
                with lock:
                    ends.update(
                        dict.fromkeys(ends, 0)
                    )  # The other threads stop at their next goal.
                raise
        return {goal: solved[goal] for fold, path in paths.items() for goal in path[: ends[fold]]}

    def _loss(self, problem: Problem, fold: int) -> ColumnLoss:
        n_rows = len(self.weight)
        target, weight = self.target.reshape(n_rows, -1), self.weight * self.shares[fold][self.part]
        offset = None if self.offset is None else self.offset.reshape(n_rows, -1)
        return ColumnLoss(self.tile, problem.loss, problem.folds[fold], target, weight, offset)

    def _part_losses(self, losses: Array) -> Array:
        weighted = self.weight * np.where(self.weight > 0, losses, 0.0)
        return np.bincount(self.part, weighted, self.shares.shape[1])


def _nearest(goal: Goal, starts: Starts) -> Estimate | None:
    """The start of the nearest alpha in the goal's fold."""
    others = [other for other in starts if other.fold == goal.fold]
    if not others:
        return None
    return starts[min(others, key=lambda other: abs(other.alpha - goal.alpha))]._replace(
        iterations=0
    )
