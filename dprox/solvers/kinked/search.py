"""The search for one goal, in which the smoothed stages and the exact finish offer points."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from dprox.arrays import Array
from dprox.solvers.loop import State, Watch
from dprox.solvers.outcome import Certificate, Record, Status
from dprox.solvers.problem.goals import Estimate, Goal
from dprox.solvers.problem.problem import Problem


class Search:
    """Keeps the point that proves most. `status` is None until there is a reason to stop."""

    def __init__(
        self, problem: Problem, goal: Goal, max_iter: int, report: Callable[[Record], None]
    ) -> None:
        self.goal, self.penalty = goal, problem.penalty_at(goal.alpha, goal.fold)
        self.iterations_left = max_iter
        self.status: Status | None = None
        self.best: list[Estimate] = []  # and the one before it
        self._problem, self._report, self._max_iter = problem, report, max_iter
        self._began, self._records, self._least = perf_counter(), 0, np.inf

    def offer(self, state: State, part_losses: Array) -> None:
        problem = self._problem
        proof = problem.certify(self.goal, self.penalty, state.point, state.slack)
        limit = Status.MAX_ITER if self.iterations_left <= 0 else None
        if self.best and not (proof.converged or _error(proof) < self._least):
            self.status = limit
            return
        found = Estimate(np.arange(problem.n_columns), *state.point, part_losses, proof)
        self.best, self._least = [found, *self.best[:1]], _error(proof)
        self.status = Watch(np.inf).verdict(proof, limit)
        problem.note(self.goal, found._replace(iterations=self._records))
        self._report(
            Record(self._records, 0.0, perf_counter() - self._began, *proof[:3], None, False)
        )
        self._records += 1

    def result(self) -> Estimate:
        spent = self._max_iter - self.iterations_left
        return self.best[0]._replace(status=self.status or Status.STALLED, iterations=spent)


def _error(proof: Certificate) -> float:
    return proof.gap or proof.stationarity or 0.0
