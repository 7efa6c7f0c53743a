"""What validation scores keep of the rows; see `Tally`. Runs on workers too."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from dprox.arrays import Array
from dprox.errors import InputError
from dprox.models.scoring.ranking import Ranking


class Means:
    """The weighted means of `function(target, margin)`, and the errors that `finish` makes of them.

    The function is called as a loss is, and returns rows x points x any number of terms.
    """

    def __init__(
        self, function: Callable[[Array, Array], Array], finish: Callable[[Array], Array]
    ) -> None:
        self._function, self._finish = function, finish
        self._sums: Any = 0.0
        self._weight = 0.0

    def add(self, target: Array, margins: Array, weight: Array) -> None:
        terms = self._function(target[:, None, :], margins.transpose(2, 0, 1))
        self._sums = self._sums + np.einsum("r,rpt->pt", weight, terms)
        self._weight += float(weight.sum())

    def __add__(self, other: Self) -> Self:
        both = copy(self)
        both._sums, both._weight = self._sums + other._sums, self._weight + other._weight
        return both

    def errors(self) -> Array:
        return self._finish(self._sums / self._weight)

    def again(self) -> None:
        return None

    def point_bytes(self, n_rows: int) -> int:
        return 0  # no more than the intercepts take


class TargetMoments(NamedTuple):
    """The weighted mean of each task's target, and the sum of squares about it."""

    weight: float = 0.0
    mean: Any = 0.0
    squares: Any = 0.0

    @classmethod
    def of(cls, target: Array, weight: Array) -> "TargetMoments":
        shifted = target - target[0]  # so that a constant target has no variance at all
        mean = weight @ shifted / weight.sum()
        return cls(float(weight.sum()), target[0] + mean, weight @ (shifted - mean) ** 2)

    def joined(self, other: "TargetMoments") -> "TargetMoments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, step = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        squares = self.squares + other.squares + step**2 * self.weight * share
        return TargetMoments(weight, self.mean + step * share, squares)

    def unexplained(self, mse: Array) -> Array:
        """1 - R^2. As in scikit-learn, for a constant target it is 0 if that is met, or else 1."""
        varies = self.squares > 0
        return np.where(varies, mse * self.weight / np.where(varies, self.squares, 1), mse > 0)


class Unexplained(Means):
    """1 - R^2, averaged over the tasks."""

    def __init__(self, squared_error: Callable[[Array, Array], Array]) -> None:
        super().__init__(squared_error, np.asarray)
        self._moments = TargetMoments()

    def add(self, target: Array, margins: Array, weight: Array) -> None:
        super().add(target, margins, weight)
        self._moments = self._moments.joined(TargetMoments.of(target, weight))

    def __add__(self, other: Self) -> Self:
        both = super().__add__(other)
        both._moments = self._moments.joined(other._moments)
        return both

    def errors(self) -> Array:
        return self._moments.unexplained(super().errors()).mean(axis=1)


class Ranks:
    """One less a score of the rows' ranking. Targets are the second class's share of each row.

    `class_weights` are taken out of the rows' weights again: they would change the precision.
    """

    def __init__(
        self,
        score: Callable[[Ranking], Array],
        class_weights: Sequence[float] = (1, 1),
        edges: Sequence[Array] = (),
    ) -> None:
        self._score, self._class_weights = score, class_weights
        self._ranking = Ranking(edges=edges)

    def add(self, target: Array, margins: Array, weight: Array) -> None:
        lead = margins[:, 0] if margins.shape[1] == 1 else margins[:, 1] - margins[:, 0]
        (first, second), share = self._class_weights, target[:, 0]
        self._ranking.add(lead, weight * share / second, weight * (1 - share) / first)

    def __add__(self, other: Self) -> Self:
        both = copy(self)
        both._ranking = self._ranking + other._ranking
        return both

    def errors(self) -> Array:
        if not self._ranking.has_both_classes():
            raise InputError(
                "This scoring needs both classes among the validation rows of every split, but one "
                "split has a single class. Use fewer folds, or folds that are stratified."
            )
        return 1 - self._score(self._ranking)

    def again(self) -> "Callable[[], Ranks] | None":
        edges = self._ranking.edges_if_doubtful()
        return partial(Ranks, self._score, self._class_weights, edges) if edges else None

    def point_bytes(self, n_rows: int) -> int:
        return self._ranking.model_bytes(n_rows)
