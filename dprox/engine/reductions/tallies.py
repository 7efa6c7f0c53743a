"""Summaries of each split's margins on its own validation rows."""

from collections.abc import Callable, Sequence
from typing import Protocol, Self

import numpy as np

from dprox.arrays import Array
from dprox.engine.reductions.gradients import BLAS_ROWS, Margins
from dprox.engine.reductions.rows import Rows
from dprox.engine.reductions.sweep import Reduction, Totals
from dprox.solvers.problem.points import Points
from dprox.tiles.base import Tile


class Tally(Protocol):
    """A summary of some rows under several models. Those of two sets of rows add up."""

    def add(self, target: Array, margins: Array, weight: Array) -> None:
        """`target` has a row, and `margins` (points x width x rows) a column, for each row."""

    def __add__(self, other: Self) -> Self:
        """Neither may be changed."""

    def errors(self) -> Array:
        """One for each point."""

    def again(self) -> "Callable[[], Tally] | None":
        """If its errors are too rough: what makes the tallies for a second look at the rows."""

    def point_bytes(self, n_rows: int) -> int:
        """The most that it holds for each point, after so many rows."""


class Tallies(Reduction):
    """A tally for each fold of these points, which come fold by fold. `makers` start them.

    `validation` has a row for each split: fold k is validated on the parts in row k - 1.
    """

    tile_rows = BLAS_ROWS

    def __init__(
        self,
        makers: Sequence[Callable[[], Tally]],
        points: Points,
        validation: Array,
        n_columns: int,
    ) -> None:
        self._makers, self._margins = makers, Margins(points, n_columns)
        self.finished: Sequence[Tally] = ()
        folds, self._starts = np.unique(points.folds, return_index=True)
        self._validates = validation[folds - 1] > 0
        self.row_bytes = 8 * (4 * len(self._margins.vectors) + len(self._margins.columns))

    def start(self) -> Totals:
        return tuple(make() for make in self._makers)

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        self.add_margins(totals, self._margins(tile, rows), rows)

    def add_margins(self, totals: Totals, margins: Array, rows: Rows) -> None:
        by_fold = np.split(margins, self._starts[1:])
        for tally, validates, own in zip(totals, self._validates, by_fold, strict=True):
            used = np.flatnonzero(validates[rows.part] & (rows.weight > 0))
            if len(used):
                tally.add(rows.target[used], own.take(used, axis=2), rows.weight[used])

    def finish(self, totals: Totals) -> Array:
        """An error for each point."""
        self.finished = totals
        return np.concatenate([tally.errors() for tally in totals])
