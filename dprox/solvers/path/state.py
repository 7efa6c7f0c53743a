"""Where a path stands: each goal's estimate and certificate, and each column's KKT score."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.inner.continuation import nearest_start
from dprox.solvers.inner.subproblem import solve_on
from dprox.solvers.outcome import Certificate, Record, Status
from dprox.solvers.path import tuning
from dprox.solvers.path.cache import Cache
from dprox.solvers.path.progress import Progress
from dprox.solvers.path.route import DESCENDING, Solver
from dprox.solvers.path.spread_check import SpreadCheck
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Estimate, Goal, Starts, by_fold, in_batches, solved_before
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.scores import count_outside

Solve = Callable[[Problem, Sequence[Goal], Starts], Starts]


class PathState:
    """`progress` is told of all that happens, unless the path runs among kept candidates."""

    def __init__(
        self,
        design: Design,
        problem: Problem,
        goals: Sequence[Goal],
        starts: Starts,
        scores: Array,
        progress: Progress | None = None,
    ) -> None:
        self.problem = problem
        self.open = list(goals)
        self.estimates = dict(starts)
        self.scores = scores
        self.exact = False  # whether checks must do without float32
        self.spread_check: SpreadCheck | None = None  # once workers have copies of the data
        self._design = design
        self._progress = progress
        self._checked: dict[Goal, Certificate] = {}
        self._before: Starts = {}  # each fold's last two solutions of the stage before
        # The alpha that the scores are for: at first, the last of the whole grid.
        self._scored_at = progress.alphas[-1] if progress and progress.alphas is not None else 0.0
        self._share = tuning.FIRST_SHARE  # of the tolerance, to which working sets are solved
        self._solved_on: Cache | None = None  # if the open goals are solved, but not yet checked

    def begin(self, problem: Problem, goals: Sequence[Goal]) -> None:
        """Open a stage's goals, each fold's first from its last solution."""
        self.problem, self.open, self._solved_on, self._checked = problem, list(goals), None, {}
        if alpha := min(goal.alpha for goal in goals):
            self.scores = self.scores * (self._scored_at / alpha)
        self._before, self._scored_at = {}, goals[-1].alpha
        for first, *_ in by_fold(goals).values():
            self._before |= solved_before(first, self.estimates)
            if start := nearest_start(first, self.estimates):
                self.estimates[first] = start._replace(status=None)

    def spaced_goals(self) -> list[Goal]:
        """A few goals spread along each fold's path, always with its smallest alpha."""
        paths, (n_rows, n_columns) = list(by_fold(self.open).values()), self._design.shape
        cheap = self._design.limits.small_steps
        total = tuning.SPACED_GOALS * (2 if cheap and n_rows > n_columns else 1)
        count = max(total // len(paths), 3 if cheap else 1)
        if len(self.open) <= 2 * count * len(paths):
            return self.open
        return [path[place] for path in paths for place in evenly_spaced(len(path), count)]

    def support(self, goals: Sequence[Goal] | None = None) -> Array:
        """The columns that these goals use: by default, the open ones."""
        known = filter(None, map(self.estimates.get, self.open if goals is None else goals))
        used = np.concatenate([NO_COLUMNS, *(estimate.support for estimate in known)])
        return np.flatnonzero(np.bincount(used))

    def largest_support(self) -> int:
        return max(len(self.support(path)) for path in by_fold(self.open).values())

    def is_covered_by(self, cache: Cache) -> bool:
        """Whether it holds every column that scores above 1."""
        return not count_outside(self.scores, 1, cache.columns)

    def has_settled(self, missing: int, cache: Cache) -> bool:
        """Whether all goals are next. Where solving outweighs a pass, few may be missing."""
        few = max(tuning.SETTLED * self.largest_support(), tuning.FEW_MISSING)
        solving_is_dear = self._design.limits.small_steps or cache.solver in DESCENDING
        return missing <= few or not solving_is_dear

    def solve(
        self, goals: Sequence[Goal], cache: Cache, solve: Solve, roughly: bool, tol: float = 0.0
    ) -> None:
        """On the cache's columns. A rough solve goes to `tol`, or to a share of the last gap."""
        if self._solved_on is cache:
            return
        rough_tol = roughly * (tol or tuning.ROUGH_TOL * self._relative_error())
        problem = replace(self.problem, tol=max(self.problem.tol * self._share, rough_tol))
        for goal, found in self._solved(cache, solve, problem, goals).items():
            self.estimates[goal] = found._replace(status=None) if roughly else found
            problem.note(goal, found)
        self._solved_on = None if roughly else cache

    def solve_on_all(self, cache: Cache) -> None:
        """A cache of all columns gives the true certificates, so this closes every goal."""
        assert cache.subproblem
        slow = cache.solver in (Solver.NEWTON, *DESCENDING)
        problem = replace(self.problem, note=self._relay) if slow else self.problem
        solved = self._solved(cache, cache.subproblem.solve, problem, self.open)
        self.estimates |= solved
        self._checked |= {goal: e.certificate for goal, e in solved.items() if e.certificate}
        self._close({goal: e.status for goal, e in solved.items() if e.status}, None)

    def update(self, certificates: Mapping[Goal, Certificate], scores: Array, held: Array) -> int:
        """Close what a check certified, and the goals for which nothing more can be done.

        Returns the number of columns that the check found missing from those `held`.
        """
        # Copies of a column in use seem to be missing for as long as gradients are overstated.
        stuck = not any(self._improves(*pair) for pair in certificates.items())
        self.scores, self._solved_on = scores, None
        self._checked.update(certificates)
        missing, statuses, inaccurate = count_outside(scores, 1, held), {}, False
        for goal, proof in certificates.items():
            if status := self._verdict(self.estimates[goal], proof, complete=not missing):
                statuses[goal] = status
            else:
                inaccurate |= not missing and self.estimates[goal].status is not None
        # A float32 check may overstate a held column's score, which no tighter solve would mend.
        self._share *= tuning.TIGHTENING if inaccurate and self.exact else 1.0
        self.exact |= stuck or inaccurate
        self._close(statuses, scores)
        return missing

    def _solved(
        self, cache: Cache, solve: Solve, problem: Problem, goals: Sequence[Goal]
    ) -> Starts:
        firsts = [path[0] for path in by_fold(goals).values() if path[0] not in self.estimates]
        near = {goal: start for goal in firsts if (start := nearest_start(goal, self._before))}
        own = {goal: self.estimates[goal] for goal in goals if goal in self.estimates}
        solved = solve_on(cache.columns, solve, problem, goals, self._before | near | own)
        for goal, found in solved.items():
            if found.status in (Status.STALLED, Status.NON_FINITE):
                problem.suspect_rounding(problem.folds[goal.fold], problem.penalty_at(goal.alpha))
        return solved

    def _worst(self) -> Record:
        certificates = self._checked.values()
        gaps = [c.gap for c in certificates if c.gap is not None]
        residuals = [c.stationarity for c in certificates if c.stationarity is not None]
        objective = float(np.nan_to_num(self._checked[min(self._checked)].objective))
        return Record(0, 0.0, 0.0, objective, max(gaps, default=None), max(residuals, default=None))

    def _relative_error(self) -> float:
        if not self._checked:
            return 1.0
        worst, null = self._worst(), self.problem.folds[0].null_objective or 1.0
        return min(max((worst.gap or 0.0) / null, worst.stationarity or 0.0), 1.0)

    def _improves(self, goal: Goal, proof: Certificate) -> bool:
        last = self._checked.get(goal)
        return proof.converged or last is None or proof.objective < last.objective * (1 - 1e-9)

    def _relay(self, goal: Goal, estimate: Estimate) -> None:
        """Save and report a solver's progress on all columns: every step, or each of many goals."""
        self.problem.note(goal, estimate)
        if self._progress and estimate.certificate:
            if estimate.status is Status.CONVERGED:
                self._progress.close(goal, estimate)
            if (len(self.open) == 1) != bool(estimate.status):
                self._progress.report(Record(0, 0.0, 0.0, *estimate.certificate[:3]))

    def _verdict(self, estimate: Estimate, proof: Certificate, complete: bool) -> Status | None:
        if proof.converged:
            return Status.CONVERGED
        if not np.isfinite(proof.objective) or np.isnan(proof.gap or 0.0):
            return Status.NON_FINITE
        if proof.imprecise or (complete and estimate.status is Status.IMPRECISE):
            return Status.IMPRECISE
        if estimate.iterations >= self.problem.max_iter:
            return Status.MAX_ITER
        stuck = estimate.status is Status.STALLED or self._share < tuning.LEAST_SHARE
        return Status.STALLED if complete and stuck else None

    def _close(self, statuses: Mapping[Goal, Status], scores: Array | None) -> None:
        self._take_losses([goal for goal in statuses if self.estimates[goal].part_losses is None])
        for goal, status in statuses.items():
            closed = self.estimates[goal]._replace(certificate=self._checked[goal], status=status)
            self.estimates[goal] = closed
            if self._progress:
                self._progress.close(goal, closed)
                self.estimates[goal] = self._progress.closed[goal]  # without its zeros
        self.open = [goal for goal in self.open if goal not in statuses]
        if self._progress:
            self._progress.mark(scores)
            self._progress.report(self._worst())

    def _take_losses(self, goals: Sequence[Goal]) -> None:
        """On every part of the rows, which the Gram matrix of some folds does not tell apart."""
        problem, design = self.problem, self._design
        for batch in in_batches(goals, self.estimates, design.limits):
            points = problem.points(batch, [self.estimates[goal] for goal in batch])
            for goal, own in zip(batch, design.sum_rows(problem.loss.value, points), strict=True):
                self.estimates[goal] = self.estimates[goal]._replace(part_losses=own)


def evenly_spaced(length: int, count: int) -> Array:
    """At most `count` positions along a path, always with its end."""
    return np.arange(length)[:: -max(length // count, 1)][:count][::-1]
