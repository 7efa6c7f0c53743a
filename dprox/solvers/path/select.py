"""Which columns the cache holds next. None is ever ruled out: every check looks at all of them."""

from dataclasses import dataclass

import numpy as np

from dprox.arrays import Array
from dprox.solvers.path import tuning
from dprox.solvers.path.cache import Cache, Fill, fill
from dprox.solvers.path.route import CANDIDATES, DESCENDING, Route, Solver, choose_solver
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

    def refill(self, cache: Cache, support: Array, scores: Array) -> Cache:
        """A cache with the columns that the scores call for, which may take a pass."""
        missing = count_outside(scores, 1, cache.columns)
        filled = bool(cache.subproblem or cache.candidates)
        whole = len(cache.columns) == len(scores)
        if filled and (whole or not (missing or self.design.limits.small_steps)):
            return cache
        if self.route.name == CANDIDATES:
            return self._candidates(support, scores, cache).run(self.design)
        columns = self.select(cache, support, scores)
        if filled and np.isin(columns, cache.columns).all():
            return cache
        return self.fill(columns, cache).run(self.design)

    def select(self, cache: Cache, support: Array, scores: Array) -> Array:
        """The support, the held columns that may yet enter, and the best of the others."""
        first_set, held = self.design.limits.first_set, cache.columns
        kept = np.union1d(support, held)
        solver = self.solver(kept if len(kept) else self._grow(kept, scores, first_set))
        if self._pays_for_spares(solver) or len(kept) > max(2 * first_set, 1.5 * len(support)):
            kept = np.union1d(support, held[scores[held] > tuning.WORTH_KEEPING])
        count = self._count_new(solver, kept, len(support), scores)
        # A set stays within the memory that its solver likes, unless the support nearly fills that.
        by_columns = solver in (Solver.DESCENT, Solver.FOLD_SETS)
        room = self.route.cache_columns if by_columns else self._gram_columns
        room = len(scores) if solver is Solver.SKETCH else room
        if len(kept) + count > room > tuning.CROWDED * len(support) + 1:
            kept, count = support, room - len(support)
        return self._grow(kept, scores, count)

    def around(self, support: Array, scores: Array) -> Fill:
        """A first cache, around a support that is only a guess."""
        limits = self.design.limits
        if self.route.name == CANDIDATES:
            return self._candidates(support, scores, None)
        least = limits.first_set
        if limits.cheap_passes and self.n_goals == 1:  # a miss then costs less than spare columns
            factor, spare = tuning.ROOM_FOR_GUESS
            least = min(least, factor * len(support) + spare)
        size = min(max(least, 3 * len(support) // 2), max(self._gram_columns, len(support)))
        return self.fill(self._grow(support, scores, size - len(support)))

    def fill(self, columns: Array, old: Cache | None = None) -> Fill:
        """For these very columns. The old cache is closed."""
        solver, gram = self.solver(columns), old.gram if old else None
        if old:
            old.close()
        # Columns that were kept generously, to save passes, are too many for each Newton step.
        generous = not self.design.limits.small_steps and len(columns) < self.design.shape[1]
        searchable = solver is Solver.NEWTON and generous and len(columns) > tuning.NARROWED_FROM
        return fill(self.design, columns, solver, gram, searchable)

    def solver(self, columns: Array) -> Solver:
        """What would solve on these columns."""
        (n_rows, _), limits = self.design.shape, self.design.limits
        nbytes = len(columns) * limits.column_bytes
        if limits.density < 1 and len(columns) < self.design.shape[1]:
            # The columns that matter are seldom rare ones.
            own = 8 * n_rows * self.objective.entries_per_row(columns)
            nbytes = min(max(nbytes, own), self.design.shape[1] * limits.column_bytes)
        shape, n_parts = (n_rows, len(columns)), self.design.shares.shape[1]
        whole = len(columns) == self.design.shape[1]
        return choose_solver(shape, limits, self.objective, nbytes, self.n_goals, n_parts, whole)

    def _pays_for_spares(self, solver: Solver) -> bool:
        """Whether idle columns cost much, because every step of many goals reads all of them."""
        return solver is Solver.NEWTON and self.n_goals > 1

    def _count_new(self, solver: Solver, kept: Array, n_used: int, scores: Array) -> int:
        """How many columns to add: those near their thresholds, within limits."""
        limits, lean = self.design.limits, self._pays_for_spares(solver)
        growth, caution = tuning.IN_MEMORY if limits.small_steps else tuning.FROM_DISK
        # Each column that enters tends to bring others after it.
        likely = (1 + caution) * count_outside(scores, 1, kept) + caution * max(n_used // 8, 16)
        least = (1 if lean else limits.first_set) - len(kept)
        if solver in DESCENDING:
            growth, first = max(growth, tuning.GROWTH_FOR_DESCENT), tuning.FIRST_PACKED_SET
            least = max(least, min(2 * likely, n_used), first * limits.packed - len(kept))
        most = min(likely, max(growth * n_used, limits.first_set))
        count = max(min(count_outside(scores, tuning.NEAR, kept), most), least)
        if lean and not limits.small_steps and len(kept) < len(scores) / 2:
            return min(count, int(tuning.NEARLY_ALL * len(scores)) - len(kept))
        return count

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
        rooms = self._gram_columns, self.route.cache_columns
        all_cost_more = any(len(columns) <= room < n_columns for room in rooms)
        nearly_all = len(columns) > tuning.NEARLY_ALL * n_columns
        return np.arange(n_columns) if nearly_all and not all_cost_more else columns

    @property
    def _gram_columns(self) -> int:
        return self.design.limits.gram_columns(self.design.shares.shape[1])
