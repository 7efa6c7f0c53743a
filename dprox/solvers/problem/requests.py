"""What a solver can ask of one pass over the data. Each class says what its answer is."""

from typing import NamedTuple

from dprox.arrays import Array
from dprox.losses.base import Loss
from dprox.solvers.problem.points import Points


class Gradients(NamedTuple):
    """Each point's `Sums`.

    With `rough`, only the gradients are wanted, and they may carry a stated rounding error.
    With `columns` (sorted), the points and their gradients are numbered within those.
    """

    loss: Loss
    points: Points
    rough: bool = False
    columns: Array | None = None


class PreciseGradients(NamedTuple):
    """Each point's `Sums` from margins in twice the precision, paired with a triangular factor.

    The points list every column. The factor is that of the Hessian along `[columns - centre, 1]`,
    each with `width` entries, and is empty unless `centres` has a row for each point.
    """

    loss: Loss
    points: Points
    centres: Array | None


class Departures(NamedTuple):
    """How far the gradients at some points of one fold can be from that at the last of them.

    With e the difference in the rows' weighted derivatives, times the point's factor, the answer is
    `|X|.T @ max(|e|)` and `max(|sum of e|)`. Each maximum is over the points. X is read by rows.
    """

    loss: Loss
    points: Points
    factors: Array


class ColumnMoments(NamedTuple):
    """The `Moments`, which also check that every entry is finite."""


class GramMatrices(NamedTuple):
    """For each group of parts, the weighted products of `z = [1, target, columns - shift]`.

    The target is taken net of the offset and of `target_shift`. The answer has the shape
    groups x (len(z) - known) x len(z): the first `known` entries of z are not paired again.
    """

    columns: Array
    known: int
    groups: Array  # groups x parts, 0 or 1


class Hessian(NamedTuple):
    """The curvature at one point along `[1, columns - shift]`, from every `stride`-th row.

    The shape is width x width x (1 + len(columns)) x (1 + len(columns)).
    """

    loss: Loss
    point: Points
    columns: Array
    stride: int
    double: bool = False  # products in float64, whatever the type of the data


class KeepColumns(NamedTuple):
    """A `Design` of these columns alone, which holds them until it is closed."""

    columns: Array


class FetchColumns(NamedTuple):
    """A `Tile` on the driver whose lines are these sorted columns, in memory or in scratch."""

    columns: Array


class DrawRows(NamedTuple):
    """A `Sample` of at least this share of the rows, or None if it misses a fold."""

    rate: float


class SketchRows(NamedTuple):
    """Some rows as a `Tile` of columns, their vectors, and the Hessian's diagonal for each part.

    A row's chance is `weight * curvature * (base + row**2 @ factors)`, and its weight is divided by
    that. The curvature is the loss's at the point plus the floor, or 1 without them.
    """

    base: float
    factors: Array
    at: tuple[Loss, Points, float] | None = None
    n_parts: int = 1


Request = (
    Gradients
    | PreciseGradients
    | Departures
    | ColumnMoments
    | GramMatrices
    | Hessian
    | KeepColumns
    | FetchColumns
    | SketchRows
    | DrawRows
)
