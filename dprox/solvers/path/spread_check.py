"""A cluster's check of data that is smaller than its gradients, as text often is.

Dividing the rows among the workers would make each send the driver a gradient of all columns for
every goal. Instead each worker keeps a copy of the data and takes some of the goals, and sends only
their certificates and one vector of KKT scores.
"""

import operator
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from itertools import pairwise

import numpy as np

from dprox.arrays import Array
from dprox.solvers.outcome import Certificate
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Goal, Starts
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import DrawRows
from dprox.solvers.problem.workers import Load, Reused
from dprox.tiles.intrinsics import LANES

Checked = tuple[dict[Goal, Certificate], Array]  # and each column's largest KKT score
CheckFunction = Callable[[Design, Problem, Starts], Checked]  # of these estimates, in their order
_FOLD_VECTORS = 12  # that a `Problem` holds for each fold, with an entry for each column


class SpreadCheck:
    """The workers keep their copies of the data and the problem for as long as this lives."""

    def __init__(self, design: Design, copy: Design, problem: Problem) -> None:
        self._workers, (data_bytes, problem_bytes) = design.workers, _sizes(design, problem)
        data = Reused(copy.recipe(self._workers.threads), data_bytes, operator.call)
        self._reused = data, Reused(problem.detached(), problem_bytes)

    @classmethod
    def if_quicker(cls, design: Design, problem: Problem, n_goals: int) -> "SpreadCheck | None":
        """For checks of so many goals. Making it takes a pass."""
        entries, (data_bytes, problem_bytes) = problem.folds[0].origin.size, _sizes(design, problem)
        load = Load(entries, n_goals, data_bytes + problem_bytes, problem.penalty)
        small = data_bytes < 2 * 8 * entries * n_goals  # the driver adds up two totals of a pass
        if not (small and problem.loss.rowwise and design.drawable_share() >= 1):
            return None
        if not design.workers.suited_to(load).remote:
            return None
        (every_row,) = design.sweep(DrawRows(1.0))
        return cls(design, every_row.design, problem) if every_row else None

    def run(self, check: CheckFunction, goals: Sequence[Goal], estimates: Starts) -> Checked:
        """Each process takes one run of the goals, long enough to fill the lanes of a pass."""
        count = max(min(self._workers.slots // self._workers.threads, len(goals) // LANES), 1)
        ends = [k * len(goals) // count for k in range(count + 1)]
        tasks = [(check, {g: estimates[g] for g in goals[a:b]}) for a, b in pairwise(ends)]
        certificates: dict[Goal, Certificate] = {}
        scores = np.zeros(())
        with closing(self._workers.map(_checked, tasks, self._reused, at_once=1)) as results:
            for proofs, own in results:
                certificates, scores = certificates | proofs, np.maximum(scores, own)
        return {goal: certificates[goal] for goal in goals}, scores


def _checked(
    design: Design, problem: Problem, task: tuple[CheckFunction, Starts]
) -> Generator[Checked, None, None]:
    check, estimates = task
    yield check(design, problem, estimates)


def _sizes(design: Design, problem: Problem) -> tuple[int, int]:
    """The bytes of the data, and of the problem."""
    vectors = _FOLD_VECTORS * len(problem.folds) * problem.folds[0].origin.nbytes
    return int(design.shape[1] * design.limits.column_bytes), vectors
