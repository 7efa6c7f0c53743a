"""The data, as the solvers see it: sums over rows, and views of some columns or rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from dprox.arrays import Array
from dprox.losses.base import Loss


@dataclass(frozen=True)
class Points:
    """Linear models on the data's own scale, each fitted to one fold."""

    columns: Array  # the others have zero coefficients
    coefs: Array  # points x columns x width
    intercepts: Array  # points x width
    folds: Array

    def __len__(self) -> int:
        return len(self.folds)

    def __getitem__(self, which: Array | slice) -> "Points":
        return Points(self.columns, self.coefs[which], self.intercepts[which], self.folds[which])

    def trimmed(self) -> "Points":
        """The same models, listing only the columns that some of them use."""
        used = self.coefs.any(axis=(0, 2))
        return Points(self.columns[used], self.coefs[:, used], self.intercepts, self.folds)

    def on(self, columns: Array) -> "Points":
        """The same models listed on these columns; coefficients of others are dropped."""
        if np.array_equal(columns, self.columns):
            return self
        coefs = np.zeros((len(self), len(columns), self.intercepts.shape[1]))
        _, new, old = np.intersect1d(columns, self.columns, True, return_indices=True)
        coefs[:, new] = self.coefs[:, old]
        return Points(columns, coefs, self.intercepts, self.folds)

    def renumbered(self, columns: Array) -> "Points":
        """The same coefficients under other column numbers."""
        return Points(columns, self.coefs, self.intercepts, self.folds)

    def within(self, columns: Array) -> "Points":
        """The models as a view of these columns numbers them."""
        return self.on(columns).renumbered(np.arange(len(columns)))

    def batches(self, most: int) -> Iterator["Points"]:
        """The fewest runs of at most this many points, all about as long."""
        size = -(-len(self) // -(-len(self) // most))
        return (self[start : start + size] for start in range(0, len(self), size))

    @staticmethod
    def joined(*groups: "Points") -> "Points":
        """All these points, in order."""
        columns = np.unique(np.concatenate([group.columns for group in groups]))
        return Points(
            columns,
            np.concatenate([group.on(columns).coefs for group in groups]),
            np.concatenate([group.intercepts for group in groups]),
            np.concatenate([group.folds for group in groups]),
        )


class Sums(NamedTuple):
    """One point's loss and its gradient. All but `part_losses` are means over its training rows."""

    part_losses: Array  # the weighted sum over each part of the rows
    value: float
    gradient: Array  # columns x width
    intercept_gradient: Array
    spread: float  # the root mean square of the rows' derivatives
    rounding: float = 0.0  # a gradient is off by at most this times its column's root mean square
    tail: float = np.inf  # like `spread`, from their 16th powers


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


class Limits(NamedTuple):
    """What the plan allows a working-set fit on one design."""

    first_set: int  # columns that cost little more to gather than a pass does
    gram: int  # the most columns whose Gram matrix fits
    hessian: int  # the most coefficients whose Hessian fits
    hessian_entries: int  # in all the Hessians that are held at once
    newton_above: int  # columns from which one fit is quicker without an exact Gram matrix
    kept: int  # the most columns that can be held, in memory or in scratch
    candidates: int  # columns to hold between passes over wide data; 0 for none
    points: int  # whose exact gradients one pass can take
    pilot_rows: int  # 0 for no pilot
    cheap_passes: bool  # the data is in memory, so arithmetic counts for more than passes
    interpolation: float  # what it may add to any pull in a check; 0 for none
    density: float  # the share of its entries that are stored
    driver_threads: int

    @property
    def small_steps(self) -> bool:
        """Whether many rounds on sets that grow slowly beat a few on generous ones."""
        return self.cheap_passes and not self.pilot_rows

    def takes_all(self, n_columns: int) -> bool:
        """Whether so few columns are best all made the working set, which needs no check."""
        return n_columns <= min(1.5 * self.first_set, self.gram)


class Design(Protocol):
    """A matrix with its targets, weights and folds.

    A method that returns a function is a request: it rides along with the next pass, or gets a pass
    of its own if the function is called first.
    """

    shape: tuple[int, int]

    @property
    def shares(self) -> Array:
        """Folds x parts: what a unit of weight in that part counts in the fold's mean."""

    @property
    def targets(self) -> Targets: ...

    @property
    def limits(self) -> Limits: ...

    @property
    def shift(self) -> Array:
        """A rough centre for each column, which keeps sums of squares from cancelling."""

    def evaluate(
        self, loss: Loss, points: Points, rough: bool = False, columns: Array | None = None
    ) -> Iterator[Sums]:
        """Each point's sums, in one pass if memory allows.

        With `rough`, only the gradients are wanted, and they may carry a stated rounding error.
        With `columns` (sorted), the points and their gradients are numbered within those.
        """

    def evaluate_precisely(
        self, loss: Loss, points: Points, centres: Array | None
    ) -> Iterator[tuple[Sums, Array]]:
        """Each point's sums, from margins in twice the precision. The points list every column.

        Given a centre for each point, also the triangular factor of its Hessian along
        `[columns - centre, 1]`, each with `width` entries.
        """

    def moments(self) -> Callable[[], Moments]:
        """Request the column statistics, which also check that every entry is finite."""

    def scatter(self, columns: Array, known: int, fold: int | None = None) -> Callable[[], Array]:
        """Request, per part, the weighted products of `z = [1, target, columns - shift]`.

        The target is taken net of the offset and of `target_shift`. The result has the shape
        parts x (len(z) - known) x len(z): the first `known` entries of z are not paired again.
        Given a fold, there is one part: the mean over its training rows.
        """

    @property
    def target_shift(self) -> Array: ...

    def hessian(
        self, loss: Loss, point: Points, columns: Array, stride: int
    ) -> Callable[[], Array]:
        """Request the curvature along `[1, columns - shift]`, from every `stride`-th row.

        The shape is width x width x (1 + len(columns)) x (1 + len(columns)).
        """

    def scores(self, function: Callable[[Array, Array], Array], points: Points) -> Array:
        """The weighted sums of `function(target, margin)`, as points x parts."""

    def restrict(self, columns: Array) -> Callable[[], "Design"]:
        """Request a view of these columns, which replaces the previous one."""

    def sample(self, n_rows: int) -> "Sample | None":
        """About this many rows from all over the data, as one fold; None if they weigh nothing."""

    def close(self) -> None:
        """Free what this design, and its views, keep."""


class Sample(Design, Protocol):
    """Some rows, which the driver holds."""

    def common_columns(self) -> Array:
        """All of them or, in sparse data, those with more than an entry or two."""
