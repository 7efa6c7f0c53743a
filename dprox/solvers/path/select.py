"""Which columns the cache holds next. None is ever ruled out: every check looks at all of them."""

from dataclasses import dataclass

import numpy as np

from dprox.arrays import Array
from dprox.solvers.path import tuning
from dprox.solvers.path.cache import Cache, Fill, fill
from dprox.solvers.path.route import CANDIDATES, Route, Solver, choose_solver
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.scores import count_outside, grow
from dprox.solvers.problem.task import Objective


@dataclass(frozen=True)
class Selector:
    """`support` is the columns in use, and `scores` has a KKT score for every column."""

    design: Design
    route: Route
    objective: Objective
    n_goals: int
    fold: int | None = None  # if all the goals belong to one of several

    def refill(self, cache: Cache, support: Array, scores: Array) -> Cache:
        """A cache with the columns that the scores call for, which may take a pass."""
        missing = count_outside(scores, 1, cache.columns)
        filled = bool(cache.subproblem or cache.candidates)
        if filled and not (missing or self.design.limits.small_steps):
            return cache
        if self.route.name == CANDIDATES:
            return self._candidates(support, scores, cache).run(self.design)
        columns = self.select(cache, support, scores)
        if filled and np.isin(columns, cache.columns).all():
            return cache
        return self.fill(columns, cache).run(self.design)

    def select(self, cache: Cache, support: Array, scores: Array) -> Array:
        """The support, the held columns that may yet enter, and the best of the others."""
        limits, held = self.design.limits, cache.columns
        kept = np.union1d(support, held)
        solver = self.solver(kept if len(kept) else self._grow(kept, scores, limits.first_set))
        lean = solver is Solver.NEWTON and self.n_goals > 1  # every step reads every column
        if lean or len(kept) > max(2 * limits.first_set, 1.5 * len(support)):
            kept = np.union1d(support, held[scores[held] > tuning.WORTH_KEEPING])
        least = (1 if lean else limits.first_set) - len(kept)
        growth, caution = tuning.GROWTH_FROM_DISK, 3
        if limits.small_steps:
            growth, caution = tuning.GROWTH_IN_MEMORY, 1
        # Each column that enters tends to bring others after it.
        most = (1 + caution) * count_outside(scores, 1, kept) + caution * max(len(support) // 8, 16)
        if solver is Solver.DESCENT:
            growth = max(growth, tuning.GROWTH_FOR_DESCENT)
            least = max(least, min(2 * most, len(support)))
        most = max(min(most, max(growth * len(support), limits.first_set)), least)
        if lean and not limits.small_steps and len(kept) < len(scores) / 2:
            most = min(most, int(tuning.NEARLY_ALL * len(scores)) - len(kept))
        # A set stays within the memory that its solver likes, unless the support nearly fills that.
        room = self.route.cache_columns if solver is Solver.DESCENT else self._gram_columns
        wanted = len(kept) + min(max(count_outside(scores, tuning.NEAR, kept), least), most)
        if wanted > room > 1.25 * len(support) + 1:
            kept, least, most = support, room - len(support), room - len(support)
        return self._completed(grow(kept, scores, tuning.NEAR, least, most, self.objective.penalty))

    def around(self, support: Array, scores: Array) -> Fill:
        """A first cache, around a support that is only a guess."""
        limits = self.design.limits
        if self.route.name == CANDIDATES:
            return self._candidates(support, scores, None)
        least = limits.first_set
        if limits.cheap_passes and self.n_goals == 1:  # a miss then costs less than spare columns
            least = min(least, 3 * len(support) + 48)
        size = min(max(least, 3 * len(support) // 2), max(self._gram_columns, len(support)))
        return self.fill(self._grow(support, scores, size - len(support)))

    def during_check(self, cache: Cache, worked_on: Array, scores: Array) -> Fill | None:
        """The columns that may fail a check, so that a failure costs one more pass and not two."""
        held, limits = cache.columns, self.design.limits
        if self.route.name == CANDIDATES and "ahead" not in tuning.OFF:
            untried = scores.copy()
            untried[held] = 0.0
            return self._candidates(worked_on, untried, cache)
        count = min(count_outside(scores, tuning.AT_RISK, held), len(held) // 4)
        if limits.cheap_passes or not 0 < count <= self._gram_columns - len(held):
            return None
        if "tallahead" in tuning.OFF or "ahead" in tuning.OFF:
            return None
        return self.fill(self._grow(held, scores, count), cache)

    def fill(self, columns: Array, old: Cache | None = None) -> Fill:
        """For these very columns. The old cache is closed."""
        solver, gram = self.solver(columns), old.gram if old else None
        if old:
            old.close()
        # Columns that were kept generously, to save passes, are too many for each Newton step.
        generous = not self.design.limits.small_steps and len(columns) < self.design.shape[1]
        searchable = solver is Solver.NEWTON and generous and len(columns) > tuning.NARROWED_FROM
        searchable &= "narrow" not in tuning.OFF
        return fill(self.design, columns, solver, self.fold, gram, searchable)

    def _candidates(self, kept: Array, scores: Array, old: Cache | None) -> Fill:
        """These columns, and as many of the best others as can be kept."""
        count = max(self.route.cache_columns - len(kept), len(kept) // 2)
        columns = self._grow(kept, scores, count)
        if len(columns) == len(scores):
            return self.fill(columns, old)
        if old:
            old.close()
        return fill(self.design, columns, None, searchable=True)

    def _grow(self, kept: Array, scores: Array, count: int) -> Array:
        return self._completed(grow(kept, scores, np.inf, count, count, self.objective.penalty))

    def _completed(self, columns: Array) -> Array:
        """With the unpenalised columns; or all, if that spares the check at little cost."""
        n_columns, penalty = self.design.shape[1], self.objective.penalty
        if len(free := penalty.free(n_columns)):
            columns = penalty.closure(np.union1d(columns, free))
        if len(columns) <= tuning.NEARLY_ALL * n_columns:
            return columns
        rooms = self._gram_columns, self.route.cache_columns
        return (
            columns
            if any(len(columns) <= room < n_columns for room in rooms)
            else np.arange(n_columns)
        )

    def solver(self, columns: Array) -> Solver:
        (n_rows, _), limits = self.design.shape, self.design.limits
        nbytes = len(columns) * limits.column_bytes
        if limits.density < 1 and len(columns) < self.design.shape[1]:
            nbytes = max(nbytes, 8 * n_rows * self.objective.entries_per_row(columns))
        shape = n_rows, len(columns)
        return choose_solver(shape, limits, self.objective, nbytes, self.n_goals, self._n_parts)

    @property
    def _n_parts(self) -> int:
        return self.design.shares.shape[1] if self.fold is None else 1

    @property
    def _gram_columns(self) -> int:
        return self.design.limits.gram_columns(self._n_parts)
