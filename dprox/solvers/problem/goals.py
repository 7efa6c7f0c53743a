"""The solutions that are wanted, and the estimates of them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.solvers.outcome import Certificate, Status
from dprox.solvers.problem.limits import Limits


class Goal(NamedTuple):
    """One solution that is wanted."""

    fold: int
    alpha: float


def by_fold(goals: Sequence[Goal]) -> dict[int, list[Goal]]:
    """Each fold's path. Goals come fold by fold, with decreasing alphas."""
    return {fold: list(path) for fold, path in groupby(goals, lambda goal: goal.fold)}


class Estimate(NamedTuple):
    """A point that is zero outside `columns`. The gradient, if there is one, is exact on them."""

    columns: Array
    x: Array  # a row for each of the columns, and one for the intercept
    value: float = np.nan
    gradient: Array | None = None
    part_losses: Array | None = None
    certificate: Certificate | None = None
    status: Status | None = None
    iterations: int = 0
    chi_square: float | None = None  # see `duality_gap`

    @property
    def support(self) -> Array:
        return self.columns[self.x[:-1].any(axis=1)]

    def padded(self, n_columns: int) -> Array:
        """x with a row for every column."""
        x = np.zeros((n_columns + 1, self.x.shape[1]))
        x[self.columns], x[-1] = self.x[:-1], self.x[-1]
        return x

    def renumbered(self, numbers: Array) -> "Estimate":
        return self._replace(columns=numbers[self.columns])

    def within(self, positions: Array) -> "Estimate":
        """As a start in a view, given each column's position in it, or -1."""
        moved = positions[self.columns]
        kept = moved >= 0
        return Estimate(moved[kept], self.x[np.append(kept, True)], iterations=self.iterations)


Starts = dict[Goal, Estimate]


def of_fold(starts: Starts, fold: int) -> Starts:
    return {goal: start for goal, start in starts.items() if goal.fold == fold}


def solved_before(goal: Goal, starts: Starts) -> Starts:
    """The estimates at the two alphas just above the goal's, in the order of the path."""
    earlier = sorted(g for g in starts if g.fold == goal.fold and g.alpha > goal.alpha)
    return {other: starts[other] for other in earlier[1::-1]}


def in_batches(
    goals: Sequence[Goal], estimates: Starts, limits: Limits
) -> Iterator[Sequence[Goal]]:
    """Runs of goals whose coefficients fit in the budget as one dense array."""
    largest = max((estimates[goal].x.size for goal in goals), default=1)
    # A run uses more columns than any one of its goals, and a pass copies their coefficients.
    size = limits.matrix_entries // (16 * largest)
    size = max(size // limits.points, 1) * limits.points
    return (goals[first : first + size] for first in range(0, len(goals), size))
