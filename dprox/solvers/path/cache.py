"""The column cache: a working set, held in the form that its solver needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.solvers.inner.columns import LocalColumns
from dprox.solvers.inner.fold_sets import FoldSets
from dprox.solvers.inner.gram import Gram, GramByFolds
from dprox.solvers.inner.kept import KeptColumns
from dprox.solvers.inner.precise import PreciseColumns
from dprox.solvers.inner.sketched import SketchedColumns
from dprox.solvers.inner.subproblem import Subproblem
from dprox.solvers.path.route import Solver
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.limits import Limits
from dprox.solvers.problem.requests import FetchColumns, KeepColumns, Request

_ON_VIEWS: dict[Solver | None, Any] = {
    Solver.FOLD_SETS: FoldSets,
    Solver.PRECISE: PreciseColumns,
    Solver.SKETCH: SketchedColumns,
}


@dataclass
class Cache:
    """Some columns of a design. With `candidates`, the loop may also run among them."""

    columns: Array
    solver: Solver | None = None
    subproblem: Subproblem | None = None
    candidates: Design | None = None
    gram: Gram | None = None  # from which the next cache's matrix can grow
    view: Design | None = None  # which must be closed

    def close(self) -> None:
        """Free the columns, so that the next ones can take their place."""
        if self.view is not None:
            self.view.close()
        self.subproblem = self.candidates = self.gram = self.view = None

    def make_room(self, limits: Limits) -> None:
        """Before a pass that several fits share, keep only what is within this one's share."""
        if self.gram:
            used = self.gram.parts.matrices.size / max(limits.matrix_entries, 1)
        else:
            used = len(self.columns) / max(limits.cache_columns, 1)
        if used > limits.share_to_keep:
            self.close()


class Fill(NamedTuple):
    """What a pass must do to fill a cache, and how to make the cache from the answers."""

    requests: list[Request]
    build: Callable[..., Cache]

    def run(self, design: Design) -> Cache:
        return self.build(*design.sweep(*self.requests))


def fill(
    design: Design,
    columns: Array,
    solver: Solver | None,
    old: Gram | None = None,
    searchable: bool = False,
) -> Fill:
    """For this solver, or with None only to search among."""
    if solver is Solver.GRAM:
        request, make = Gram.extending(old, design, columns, np.eye(design.shares.shape[1]))
        return Fill([request], lambda answer: _of_gram(make(answer)))
    if solver is Solver.GRAM_BY_FOLDS:
        return Fill([], lambda: Cache(columns, solver, GramByFolds(design, columns)))
    if solver is Solver.DESCENT:
        return Fill([FetchColumns(columns)], lambda tile: _of_tile(design, columns, tile))

    def of_view(view: Design) -> Cache:
        kind = _ON_VIEWS.get(solver, KeptColumns)
        candidates = view if searchable else None
        owned = None if view is design else view
        return Cache(columns, solver, solver and kind(view), candidates, view=owned)

    return Fill([KeepColumns(columns)], of_view)


def _of_gram(gram: Gram) -> Cache:
    return Cache(gram.columns, Solver.GRAM, gram, gram=gram)


def _of_tile(design: Design, columns: Array, tile: Any) -> Cache:
    return Cache(columns, Solver.DESCENT, LocalColumns.of(design, tile))
