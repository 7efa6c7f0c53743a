"""Working sets: solve on a few columns, then check all of them in one pass.

A check also gathers the columns that the check before it ranked highest, so that most rounds cost
one pass rather than two.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.losses.base import Loss
from dprox.penalties.base import Penalty
from dprox.solvers import selection
from dprox.solvers.checking import check
from dprox.solvers.continuation import Starts
from dprox.solvers.design import Design
from dprox.solvers.journal import Journal
from dprox.solvers.loop import run
from dprox.solvers.outcome import Certificate, Status
from dprox.solvers.problem import Estimate, Goal, Problem
from dprox.solvers.workspaces import Workspace, gather, solve_on

_PROBES = 4  # goals that stand in for the rest while the set is far from complete
_SCOUTING = 0.02  # while it is, sets are solved to this share of the gap that the last check found
_FORECASTS = 3
_NO_COLUMNS = np.empty(0, np.intp)


@dataclass(frozen=True)
class Candidates:
    """More columns than a working set needs, kept so that sets can be sought among them."""

    design: Design
    columns: Array
    ranking: Array

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        search = Search(self.design, problem, goals, starts, self.ranking)
        space = search.first_workspace()
        return search.run(space, trusted=bool(starts) and search.covers(space))


def gather_candidates(
    design: Design, loss: Loss, penalty: Penalty, support: Array, ranking: Array
) -> Callable[[], Workspace]:
    """Request the support and as many of the best-ranked columns as can be kept."""
    count = max(design.limits.candidates - len(support), len(support))
    chosen = np.append(support, selection.best(ranking, count, support))
    columns = selection.completed(chosen, len(ranking), penalty, design.limits)
    if len(columns) == len(ranking):
        return gather(design, loss, columns, 1)
    view = design.restrict(columns)
    return lambda: Candidates(view(), columns, ranking[columns])


class Round(NamedTuple):
    """Where the search stands: the worst of its goals."""

    certificate: Certificate
    step: float | None = None
    restarted: bool = False


class Search:
    def __init__(
        self,
        design: Design,
        problem: Problem,
        goals: Sequence[Goal],
        starts: Starts,
        ranking: Array,
        journal: Journal | None = None,
    ) -> None:
        self._design = design
        self._limits = design.limits
        self._problem = problem
        self._open = list(goals)
        self._estimates = dict(starts)
        self._ranking = ranking
        self._journal = journal
        self._checked: dict[Goal, Certificate] = {}
        self._margin = 0.5  # the share of the tolerance to which working sets are solved

    def first_workspace(self) -> Workspace:
        """At the cost of a pass."""
        if self._limits.candidates:
            return self._gather_candidates(self._support(), self._ranking)()
        return self._gather(self._grown(_NO_COLUMNS), None)()

    def covers(self, space: Workspace) -> bool:
        """Whether it holds every column that is known to be missing."""
        return not selection.count_outside(self._ranking, 1, space.columns)

    def anticipate(
        self, space: Workspace, forecast: Callable[[list[Goal], list[Estimate]], Array]
    ) -> Workspace:
        """Gather what a forecast says is missing, rather than spend a check to find it."""
        path = [goal for goal in self._open if goal.fold == 0]
        goals = [path[place] for place in selection.spread(len(path), 2 * _PROBES)]
        for _ in range(_FORECASTS):
            if len(space.columns) == self._problem.n_columns:
                break
            self._solve(space, goals, whole=False, scouting=False)
            self._ranking = forecast(goals, [self._estimates[goal] for goal in goals])
            missing = selection.count_outside(self._ranking, 1, space.columns)
            if missing:
                space = self._gather(self._grown(space.columns), space)()
            if missing < len(space.columns) / 4:
                break
        return space

    def run(self, space: Workspace, trusted: bool) -> Starts:
        """Close every goal. `trusted` says that the first set is likely to be complete."""
        journal = self._journal
        run(
            self._rounds(space, trusted),
            lambda state: state.certificate,
            max_iter=np.iinfo(int).max,  # each goal counts its own iterations
            patience=np.inf,
            callback=lambda record, state: journal and journal.report(record),
        )
        return self._estimates

    def _rounds(self, space: Workspace, thorough: bool) -> Iterator[Round]:
        while True:
            whole = len(space.columns) == self._problem.n_columns
            goals = self._open if thorough or whole else _probes(self._open)
            self._solve(space, goals, whole, scouting=not (thorough or whole))
            ahead, missing = None, 0
            if not whole:
                ahead = self._gather_ahead(space) if thorough else None
                estimates = [self._estimates[goal] for goal in goals]
                certificates, self._ranking = check(self._design, self._problem, goals, estimates)
                self._checked.update(zip(goals, certificates, strict=True))
                missing = selection.count_outside(self._ranking, 1, space.columns)
            self._close(goals, complete=not missing, final=whole)
            yield Round(self._worst())
            if not self._open:
                return
            space, thorough = self._advance(space, ahead, missing)

    def _solve(self, space: Workspace, goals: Sequence[Goal], whole: bool, scouting: bool) -> None:
        problem = self._problem
        if not whole:
            rough = _SCOUTING * self._relative_gap() if scouting else 0.0
            problem = replace(problem, tol=max(problem.tol * self._margin, rough))
        for goal, estimate in solve_on(space, problem, goals, self._estimates).items():
            self._estimates[goal] = replace(estimate, status=None) if scouting else estimate
            problem.note(goal, estimate)
            if whole and estimate.certificate:
                self._checked[goal] = estimate.certificate

    def _close(self, goals: Sequence[Goal], complete: bool, final: bool) -> None:
        """Set aside the goals that are certified, and those for which nothing more can be done."""
        closed, inaccurate = set(), False
        for goal in goals:
            estimate, certificate = self._estimates[goal], self._checked[goal]
            status = estimate.status if final else self._verdict(estimate, certificate, complete)
            if status is None:
                inaccurate |= complete and estimate.status is not None
                continue
            closed.add(goal)
            if not final:
                estimate = replace(estimate, certificate=certificate, status=status)
                self._estimates[goal] = estimate
            if self._journal:
                self._journal.close(goal, estimate)
        self._margin *= 0.1 if inaccurate else 1.0
        self._open = [goal for goal in self._open if goal not in closed]
        if self._journal:
            self._journal.mark(None if final else self._ranking)

    def _verdict(self, estimate: Estimate, proof: Certificate, complete: bool) -> Status | None:
        if proof.converged:
            return Status.CONVERGED
        if not np.isfinite(proof.objective):
            return Status.NON_FINITE
        if estimate.iterations >= self._problem.max_iter:
            return Status.MAX_ITER
        stuck = estimate.status is Status.STALLED or self._margin < 1e-4
        return Status.STALLED if complete and stuck else None

    def _relative_gap(self) -> float:
        if not self._checked:
            return 1.0
        gap, fold = self._worst().gap or 0.0, self._problem.folds[0]
        return min(gap / (fold.null_objective or 1.0), 1.0)

    def _worst(self) -> Certificate:
        certificates = self._checked.values()
        gaps = [c.gap for c in certificates if c.gap is not None]
        residuals = [c.stationarity for c in certificates if c.stationarity is not None]
        objective = float(np.nan_to_num(self._checked[min(self._checked)].objective))
        worst = max(gaps, default=None), max(residuals, default=None)
        return Certificate(objective, *worst, converged=not self._open)

    def _gather_ahead(self, space: Workspace) -> Callable[[], Workspace] | None:
        """Have the next check gather the columns that may fail it."""
        if self._limits.candidates:
            ranking = self._ranking.copy()
            ranking[space.columns] = 0.0  # they had their chance
            sets = [self._estimates[goal].columns for goal in _probes(self._open)]
            return self._gather_candidates(
                np.unique(np.concatenate([self._support(), *sets])), ranking
            )
        held, limits = space.columns, self._limits
        count = min(selection.count_outside(self._ranking, 0.9, held), len(held) // 4)
        if not (count and limits.pilot_rows) or len(held) + count > limits.gram:
            return None
        columns = np.append(held, selection.best(self._ranking, count, held))
        return self._gather(self._problem.penalty.closure(columns), space)

    def _advance(
        self, space: Workspace, ahead: Callable[[], Workspace] | None, missing: int
    ) -> tuple[Workspace, bool]:
        """The next workspace, and whether it is likely to hold all that the open goals need."""
        limits, space = self._limits, ahead() if ahead else space
        left = selection.count_outside(self._ranking, 1, space.columns)
        if isinstance(space, Candidates):
            if left:
                space = self._gather_candidates(self._support(), self._ranking)()
            return replace(space, ranking=self._ranking[space.columns]), self.covers(space)
        if left or (limits.cheap_passes and not limits.pilot_rows):
            columns = self._grown(space.columns)
            if not np.isin(columns, space.columns).all():
                space = self._gather(columns, space)()
        settled = limits.pilot_rows > 0 or missing <= max(len(self._support()) // 5, 8)
        return space, settled and self.covers(space)

    def _support(self) -> Array:
        used = np.zeros(self._problem.n_columns, bool)
        for goal in self._open:
            if goal in self._estimates:
                used[self._estimates[goal].support] = True
        return np.flatnonzero(used)

    def _grown(self, held: Array) -> Array:
        support, limits = self._support(), self._limits
        room = max(
            limits.first_set,
            (1 if limits.cheap_passes and not limits.pilot_rows else 6) * len(support),
        )
        return selection.grown(held, support, self._ranking, room, self._problem.penalty, limits)

    def _gather(self, columns: Array, old: Workspace | None) -> Callable[[], Workspace]:
        return gather(self._design, self._problem.loss, columns, len(self._open), old)

    def _gather_candidates(self, held: Array, ranking: Array) -> Callable[[], Workspace]:
        loss, penalty = self._problem.loss, self._problem.penalty
        return gather_candidates(self._design, loss, penalty, held, ranking)


def _probes(goals: Sequence[Goal]) -> list[Goal]:
    """A few goals spread along each fold's path, always with its smallest alpha."""
    paths = [list(path) for _, path in groupby(goals, lambda goal: goal.fold)]
    count = max(_PROBES // len(paths), 1)
    if len(goals) <= 2 * count * len(paths):
        return list(goals)
    return [path[place] for path in paths for place in selection.spread(len(path), count)]
