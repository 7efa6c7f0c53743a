"""Which columns the next workspace holds, and which pass gathers them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dprox.arrays import Array
from dprox.solvers.fitting.design import Design
from dprox.solvers.fitting.problem import Objective
from dprox.solvers.working_sets import selection
from dprox.solvers.working_sets.fold_sets import FoldSets
from dprox.solvers.working_sets.workspaces import Kept, Workspace, gather

Request = Callable[[], "Workspace | Candidates"]
_AT_RISK = 0.9  # the rank from which a column is gathered in case a check shows that it is needed


@dataclass(frozen=True)
class Candidates:
    """More columns than a working set needs, kept so that sets can be sought among them."""

    design: Design
    columns: Array
    ranking: Array


@dataclass(frozen=True)
class Gatherer:
    """`support` is the columns in use, and `ranking` is described in `selection`."""

    design: Design
    objective: Objective
    n_goals: int

    def around(self, support: Array, ranking: Array) -> Request:
        """A first set, around a support that is only a guess."""
        limits = self.design.limits
        if limits.candidates:
            return self._candidates(support, ranking)
        least = limits.first_set
        if limits.cheap_passes and self.n_goals == 1:  # a miss then costs less than spare columns
            least = min(least, 3 * len(support) + 48)
        size = min(max(least, 3 * len(support) // 2), max(limits.gram, len(support)))
        return self._gather(self._best(support, ranking, size - len(support)), None)

    def ahead(
        self, space: Workspace | Candidates, worked_on: Array, ranking: Array
    ) -> Request | None:
        """Have the next check gather the columns that may fail it."""
        held, limits = space.columns, self.design.limits
        if isinstance(space, Candidates):
            untried = ranking.copy()
            untried[held] = 0.0
            return self._candidates(worked_on, untried)
        count = min(selection.count_outside(ranking, _AT_RISK, held), len(held) // 4)
        if (
            limits.cheap_passes
            or not (count and limits.pilot_rows)
            or len(held) + count > limits.gram
        ):
            return None
        return self._gather(self._best(held, ranking, count), space)

    def grown(
        self, space: Workspace | Candidates | None, support: Array, ranking: Array
    ) -> Workspace | Candidates:
        """A workspace with the columns that the ranking misses, at the cost of a pass."""
        limits, held = self.design.limits, space.columns if space else support[:0]
        missing = space is None or selection.count_outside(ranking, 1, held)
        if limits.candidates:
            space = self._candidates(support, ranking)() if missing or space is None else space
            return (
                replace(space, ranking=ranking[space.columns])
                if isinstance(space, Candidates)
                else space
            )
        assert not isinstance(space, Candidates)
        if space and not (missing or limits.small_steps):
            return space
        columns = self._wanted(held, support, ranking, isinstance(space, Kept))
        return space if space and np.isin(columns, held).all() else self._gather(columns, space)()

    def grown_apart(self, space: object, supports: dict[int, Array], ranks: Array) -> FoldSets:
        """The same for each of these folds, given a ranking for each."""
        old = space if isinstance(space, FoldSets) else FoldSets(self.design, supports, {})
        sets = {
            fold: self._wanted(old.sets[fold], support, ranks[fold])
            for fold, support in supports.items()
        }
        return FoldSets(self.design, sets, {k: old.grams.pop(k) for k in sets if k in old.grams})

    def _wanted(self, held: Array, support: Array, ranking: Array, kept: bool = False) -> Array:
        limits = self.design.limits
        room = max(limits.first_set, (1 if limits.small_steps else 6) * len(support))
        kept |= not self.objective.loss.quadratic
        lean = kept and self.n_goals > 1  # every step reads every column
        return selection.grown(held, support, ranking, room, self.objective.penalty, limits, lean)

    def _best(self, held: Array, ranking: Array, count: int) -> Array:
        columns = np.append(held, selection.best(ranking, count, held))
        return selection.completed(
            columns, len(ranking), self.objective.penalty, self.design.limits
        )

    def _gather(self, columns: Array, old: Workspace | None) -> Request:
        return gather(self.design, self.objective, columns, self.n_goals, old)

    def _candidates(self, held: Array, ranking: Array) -> Request:
        """These columns, and as many of the best-ranked others as can be kept."""
        columns = self._best(
            held, ranking, max(self.design.limits.candidates - len(held), len(held))
        )
        if len(columns) == len(ranking):
            return self._gather(columns, None)
        view = self.design.restrict(columns)
        return lambda: Candidates(view(), columns, ranking[columns])
