"""Where each goal of a search stands: its estimate, its certificate, and whether it is closed."""

from collections.abc import Mapping, Sequence

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.fitting.continuation import Starts
from dprox.solvers.fitting.design import Design
from dprox.solvers.fitting.journal import Journal
from dprox.solvers.fitting.problem import Estimate, Goal, Problem, by_fold
from dprox.solvers.outcome import Certificate, Record, Status


class Ledger:
    def __init__(
        self,
        design: Design,
        problem: Problem,
        goals: Sequence[Goal],
        starts: Starts,
        journal: Journal | None,
    ) -> None:
        self.open = list(goals)
        self.estimates = dict(starts)
        self.margin = 0.5  # the share of the tolerance to which working sets are solved
        self._design = design
        self._problem = problem
        self._journal = journal
        self._checked: dict[Goal, Certificate] = {}

    def supports(self) -> dict[int, Array]:
        """The columns that each fold's open goals use."""
        supports = {}
        for fold, path in by_fold(self.open).items():
            used = [self.estimates[goal].support for goal in path if goal in self.estimates]
            supports[fold] = np.flatnonzero(np.bincount(np.concatenate([NO_COLUMNS, *used])))
        return supports

    def largest_support(self) -> int:
        return max(map(len, self.supports().values()))

    def worst(self) -> Certificate:
        certificates = self._checked.values()
        gaps = [c.gap for c in certificates if c.gap is not None]
        residuals = [c.stationarity for c in certificates if c.stationarity is not None]
        objective = float(np.nan_to_num(self._checked[min(self._checked)].objective))
        worst = max(gaps, default=None), max(residuals, default=None)
        return Certificate(objective, *worst, converged=not self.open)

    def relative_error(self) -> float:
        if not self._checked:
            return 1.0
        worst, null = self.worst(), self._problem.folds[0].null_objective or 1.0
        return min(max((worst.gap or 0.0) / null, worst.stationarity or 0.0), 1.0)

    def shows_progress(self, certificates: Mapping[Goal, Certificate]) -> bool:
        return any(
            proof.converged
            or goal not in self._checked
            or proof.objective < self._checked[goal].objective * (1 - 1e-9)
            for goal, proof in certificates.items()
        )

    def judge(self, certificates: Mapping[Goal, Certificate], complete: bool) -> None:
        """Close what a check certified, and the goals for which nothing more can be done.

        `complete` says that it found no column missing.
        """
        self._checked.update(certificates)
        statuses, inaccurate = {}, False
        for goal, proof in certificates.items():
            if status := self._verdict(self.estimates[goal], proof, complete):
                statuses[goal] = status
            else:
                inaccurate |= complete and self.estimates[goal].status is not None
        self.margin *= 0.1 if inaccurate else 1.0
        self._close(statuses)

    def accept(self, solved: Starts) -> None:
        """Close goals that were solved on all columns, whose certificates are the true ones."""
        self._checked.update({g: e.certificate for g, e in solved.items() if e.certificate})
        self._close({goal: estimate.status for goal, estimate in solved.items() if estimate.status})

    def relay(self, goal: Goal, estimate: Estimate) -> None:
        """Save and report a solver's progress on all columns: every step, or each of many goals."""
        self._problem.note(goal, estimate)
        if self._journal and estimate.certificate:
            if estimate.status:
                self._journal.close(goal, estimate)
            if (len(self.open) == 1) != bool(estimate.status):
                self._journal.report(Record(0, 0.0, 0.0, *estimate.certificate[:3]))

    def _verdict(self, estimate: Estimate, proof: Certificate, complete: bool) -> Status | None:
        if proof.converged:
            return Status.CONVERGED
        if not np.isfinite(proof.objective) or np.isnan(proof.gap or 0.0):
            return Status.NON_FINITE
        if proof.imprecise or (complete and estimate.status is Status.IMPRECISE):
            return Status.IMPRECISE
        if estimate.iterations >= self._problem.max_iter:
            return Status.MAX_ITER
        stuck = estimate.status is Status.STALLED or self.margin < 1e-4
        return Status.STALLED if complete and stuck else None

    def _close(self, statuses: Mapping[Goal, Status]) -> None:
        self._take_losses([goal for goal in statuses if self.estimates[goal].part_losses is None])
        for goal, status in statuses.items():
            closed = self.estimates[goal]._replace(certificate=self._checked[goal], status=status)
            self.estimates[goal] = closed
            if self._journal:
                self._journal.close(goal, closed)
        self.open = [goal for goal in self.open if goal not in statuses]

    def _take_losses(self, goals: Sequence[Goal]) -> None:
        """On every part of the rows, which a Gram matrix of one fold knows nothing of."""
        if goals:
            points = self._problem.points(goals, [self.estimates[goal] for goal in goals])
            losses = self._design.scores(self._problem.loss.value, points)
            for goal, own in zip(goals, losses, strict=True):
                self.estimates[goal] = self.estimates[goal]._replace(part_losses=own)
