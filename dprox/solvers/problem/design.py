"""The data, as the solvers see it: sums over rows, and views of some columns or rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.losses.base import Loss
from dprox.solvers.problem.limits import Limits
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.requests import Gradients, KeepColumns, Request
from dprox.solvers.problem.workers import Workers


class Sums(NamedTuple):
    """One point's loss and its gradient. All but `part_losses` are means over its training rows."""

    part_losses: Array  # the weighted sum over each part of the rows
    value: float
    gradient: Array  # columns x width
    intercept_gradient: Array
    residual_rms: float  # the root mean square of the rows' derivatives
    rounding: float = 0.0  # a gradient is off by at most this times its column's root mean square
    residual_norm16: float = np.inf  # like `residual_rms`, from their 16th powers
    discount: float = 1.0  # on `Sample.share` at this point, for a loss that is no sum over rows


class Targets(NamedTuple):
    """What is known before any of X is read. Targets are net of their offsets."""

    part_weights: Array
    part_sums: Array  # parts x width, weighted
    lowest: Array  # one for each task
    highest: Array
    first_rows: Array  # of those with weight

    @property
    def constant(self) -> bool:
        return bool((self.lowest == self.highest).all())

    def means(self, shares: Array) -> Array:
        """Kept within the targets' range, so that a constant's mean is free of rounding."""
        return np.clip(shares @ self.part_sums, self.lowest, self.highest)


class Moments(NamedTuple):
    """Weighted sums of `column - shift`, of its square and of its size, as parts x columns."""

    shift: Array
    first: Array
    second: Array
    absolute: Array | None = None  # for sparse data only


class Sample(NamedTuple):
    """Some rows with all their folds. No row's weight is over `1 / rate` times its true one."""

    design: "Design"
    rate: float

    def share(self, whole: "Design", fold: int) -> float:
        """The whole loss, less this multiple of the sample's, has no row of negative weight."""
        return float(self.rate * whole.shares[fold].max() / self.design.shares[fold].max())


class Design(ABC):
    """A matrix with its targets, weights and folds. Its rows are divided into parts."""

    shape: tuple[int, int]

    @property
    @abstractmethod
    def limits(self) -> Limits: ...

    @property
    @abstractmethod
    def shares(self) -> Array:
        """Folds x parts: what a unit of weight in that part counts in the fold's mean."""

    @property
    @abstractmethod
    def targets(self) -> Targets: ...

    @property
    @abstractmethod
    def vectors(self) -> dict[str, Array]:
        """Every row's target, weight, part and any offset, on the driver."""

    @property
    @abstractmethod
    def shift(self) -> Array:
        """A rough centre for each column, which keeps sums of squares from cancelling."""

    @property
    @abstractmethod
    def target_shift(self) -> Array: ...

    @property
    def workers(self) -> Workers:
        """Where to solve the subproblems on this design's columns."""
        return Workers()

    @abstractmethod
    def sweep(self, *requests: Request) -> list[Any]:
        """The answer to each request. One call reads the data once, or not at all."""

    @abstractmethod
    def points_per_pass(self, request: Gradients) -> int:
        """How many of these points the budget allows in one sweep."""

    @abstractmethod
    def sum_rows(self, function: Callable[[Array, Array], Array], points: Points) -> Array:
        """The weighted sums of `function(target, margin)`, as points x parts."""

    @abstractmethod
    def without_columns(self) -> "Design":
        """The rows alone, for which X is not read."""

    def sample(self, n_rows: int) -> "tuple[Design, Array] | None":
        """About this many rows from all over the data, as one fold, if they can be had.

        With them come the columns that they hold enough of to tell anything about.
        """
        return None

    def recipe(self, threads: int) -> "Callable[[], Design]":
        """For a `Sample`'s design: what makes a copy of it in another process."""
        raise NotImplementedError

    def drawable_share(self) -> float:
        """The most of the rows that `DrawRows` has room for; 0 unless this is all the data."""
        return 0.0

    @abstractmethod
    def drop_views(self) -> None:
        """Close the designs that `KeepColumns` gave."""

    @abstractmethod
    def close(self) -> None:
        """Free what this design, and its views, keep."""

    def keep(self, columns: Array) -> "Design":
        view: Design = self.sweep(KeepColumns(columns))[0]
        return view

    def evaluate(self, loss: Loss, points: Points) -> Iterator[Sums]:
        """Each point's sums, in as few passes as the budget allows."""
        return self.evaluate_with(Gradients(loss, points))[0]

    def evaluate_with(
        self, gradients: Gradients, others: Sequence[Request] = ()
    ) -> tuple[Iterator[Sums], list[Any]]:
        """The same, and the answers to other requests, which the first of those passes serves."""
        points = gradients.points.trimmed()
        size = self.points_per_pass(gradients._replace(points=points))
        requests = (gradients._replace(points=batch) for batch in points.batches(size))
        first, *answers = self.sweep(next(requests), *others)
        later = chain.from_iterable(self.sweep(request)[0] for request in requests)
        return chain(first, later), answers
