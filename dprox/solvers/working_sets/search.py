"""Working sets: solve on a few columns, then check all of them in one pass.

While many columns are missing, a few goals scout for the rest. A check of them all also gathers the
columns most likely to fail it, so that a failure costs one more pass rather than two.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.solvers.fitting.continuation import Starts
from dprox.solvers.fitting.design import Design
from dprox.solvers.fitting.journal import Journal
from dprox.solvers.fitting.problem import Estimate, Goal, Problem, by_fold
from dprox.solvers.loop import run
from dprox.solvers.outcome import Certificate
from dprox.solvers.working_sets import selection
from dprox.solvers.working_sets.checking import Check
from dprox.solvers.working_sets.fold_sets import FoldSets
from dprox.solvers.working_sets.gathering import Candidates, Gatherer, Request
from dprox.solvers.working_sets.ledger import Ledger
from dprox.solvers.working_sets.workspaces import Kept, Workspace, solve_on

_PROBES = 4  # goals that stand in for the rest while the set is far from complete
_SCOUTING = 0.02  # while it is, sets are solved to this share of the gap that the last check found
_FORECASTS = 3
_FORECAST_TOL = 1e-4
_NARROWED_FROM = 128  # kept columns
Space = Workspace | Candidates | FoldSets


@dataclass(frozen=True)
class _Nested:
    """Candidates as a workspace: a search of its own runs among them."""

    candidates: Candidates
    trusted: bool = True  # a set that its ranking calls complete needs no scouting

    @property
    def columns(self) -> Array:
        return self.candidates.columns

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        search = Search(self.candidates.design, problem, goals, starts, self.candidates.ranking)
        return search.run(trusted=self.trusted and bool(starts) and not search.missing())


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
        first: Request | None = None,
    ) -> None:
        """Without a `first` set, one is gathered by the ranking."""
        self._design = design
        self._problem = problem
        self._ledger = Ledger(design, problem, goals, starts, journal)
        self._ranks = ranking[None]  # one ranking for all folds, or one for each
        self._journal = journal
        self._solved = False  # on the present set, for a forecast
        self._exact = False  # whether checks must do without float32
        self._space = first() if first else self._grown(None)

    def anticipate(self, forecast: Callable[[list[Goal], list[Estimate]], Array]) -> None:
        """Gather what a forecast says is missing, rather than spend a check to find it."""
        path = [goal for goal in self._ledger.open if goal.fold == 0]
        goals = [path[place] for place in selection.spread(len(path), 2 * _PROBES)]
        for _ in range(_FORECASTS):
            if self._whole:
                break
            self._solve(goals, 0.0 if goals == self._ledger.open else _FORECAST_TOL)
            self._ranks = forecast(goals, [self._ledger.estimates[goal] for goal in goals])[None]
            missing = self.missing()
            self._solved = goals == self._ledger.open and not missing
            self._space = self._grown(self._space) if missing else self._space
            size, used = len(self._space.columns), self._ledger.largest_support()
            # A set far larger than its support is mostly the sample's noise.
            if missing < size / 4 or size > max(4 * used, 2 * self._design.limits.first_set):
                break

    def missing(self) -> int:
        """How many columns the set is known to lack."""
        if isinstance(self._space, FoldSets):
            sets = self._space.sets.items()
            return max(selection.count_outside(self._ranks[k], 1, own) for k, own in sets)
        return selection.count_outside(self._ranking, 1, self._space.columns)

    def run(self, trusted: bool) -> Starts:
        """Close every goal. `trusted` says that the first set is likely to be complete."""
        journal = self._journal
        run(
            self._rounds(trusted),
            lambda state: state.certificate,
            max_iter=np.iinfo(int).max,  # each goal counts its own iterations
            patience=np.inf,
            callback=(lambda record, state: journal.report(record)) if journal else None,
        )
        return self._ledger.estimates

    @property
    def _ranking(self) -> Array:
        return reduce(np.maximum, self._ranks)

    @property
    def _whole(self) -> bool:
        apart = isinstance(self._space, FoldSets)
        return not apart and len(self._space.columns) == self._problem.n_columns

    def _rounds(self, thorough: bool) -> Iterator[Round]:
        while True:
            thorough |= self._whole
            goals = self._ledger.open if thorough else self._probes()
            if not self._solved:
                self._solve(goals, 0.0 if thorough else _SCOUTING * self._ledger.relative_error())
            self._solved = False
            missing = 0 if self._whole else self._check(goals, gathering=thorough)
            yield Round(self._ledger.worst())
            if not self._ledger.open:
                return
            self._space = self._grown(self._space)
            thorough = self._settled(missing) and not self.missing()

    def _solve(self, goals: Sequence[Goal], rough_tol: float) -> None:
        """On all columns, that also certifies and closes the goals."""
        problem, ledger = self._problem, self._ledger
        if not self._whole:
            problem = replace(problem, tol=max(problem.tol * ledger.margin, rough_tol))
        elif isinstance(self._space, Kept):
            problem = replace(problem, note=ledger.relay)
        solved = self._solver(len(goals))(problem, goals, ledger.estimates)
        for goal, estimate in solved.items():
            ledger.estimates[goal] = estimate._replace(status=None) if rough_tol else estimate
            problem.note(goal, estimate)
        if self._whole:
            ledger.accept(solved)
            self._mark(None)

    def _solver(self, n_goals: int) -> Callable[[Problem, Sequence[Goal], Starts], Starts]:
        """Columns that were kept generously, to save passes, are too many for each step."""
        space, generous = self._space, not (self._whole or self._design.limits.small_steps)
        if isinstance(space, FoldSets):
            return space.solve
        if isinstance(space, Candidates):
            return partial(solve_on, _Nested(space))
        if (
            isinstance(space, Kept)
            and generous
            and n_goals > _PROBES
            and len(space.columns) > _NARROWED_FROM
        ):
            candidates = Candidates(space.design, space.columns, self._ranking[space.columns])
            return partial(solve_on, _Nested(candidates, trusted=False))
        return partial(solve_on, space)

    def _check(self, goals: Sequence[Goal], gathering: bool) -> int:
        """One pass. Gives the number of columns that the set lacked."""
        ahead = self._gather_ahead(self._space) if gathering else None
        check = Check(
            self._design, self._problem, goals, self._ledger.estimates, self._ranking, self._exact
        ).run()
        # Copies of a column in use seem to be missing for as long as gradients are overstated.
        self._exact |= not self._ledger.shows_progress(check.certificates)
        self._ranks = check.ranks
        missing = self.missing()
        self._ledger.judge(check.certificates, complete=not missing)
        self._mark(self._ranking)
        if ahead and self._ledger.open:
            self._space = ahead()
        return missing

    def _mark(self, ranking: Array | None) -> None:
        if self._journal:
            self._journal.mark(ranking)

    def _gather_ahead(self, space: Space) -> Request | None:
        if isinstance(space, FoldSets):
            return None
        sets = [self._ledger.estimates[goal].columns for goal in self._probes()]
        worked_on = np.unique(np.concatenate([*self._ledger.supports().values(), *sets]))
        return self._gatherer().ahead(space, worked_on, self._ranking)

    def _settled(self, missing: int) -> bool:
        """Whether so few columns were missing that the next set is likely to be the last."""
        support = self._ledger.largest_support()
        return not self._design.limits.small_steps or missing <= max(support // 5, 8)

    def _grown(self, space: Space | None) -> Space:
        supports = self._ledger.supports()
        if len(self._ranks) > 1:
            apart = self._gatherer().grown_apart(space, supports, self._ranks)
            if isinstance(space, FoldSets) or apart.pay:
                return apart
        support = np.unique(np.concatenate(list(supports.values())))
        return self._gatherer().grown(space, support, self._ranking)

    def _gatherer(self) -> Gatherer:
        return Gatherer(self._design, self._problem, len(self._ledger.open))

    def _probes(self) -> list[Goal]:
        """A few goals spread along each fold's path, always with its smallest alpha."""
        paths, (n_rows, n_columns) = list(by_fold(self._ledger.open).values()), self._design.shape
        cheap = self._design.limits.small_steps
        total = 2 * _PROBES if cheap and n_rows > n_columns else _PROBES
        count = max(total // len(paths), 3 if cheap else 1)
        if len(self._ledger.open) <= 2 * count * len(paths):
            return self._ledger.open
        return [path[place] for path in paths for place in selection.spread(len(path), count)]
