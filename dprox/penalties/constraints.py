"""Constraints: penalties that are zero on a convex set and infinite outside. The prox projects."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dprox.arrays import Array, PerColumn
from dprox.docstrings import documented
from dprox.errors import InputError
from dprox.parameters import ByValue, require_number
from dprox.penalties.base import CoordinateForm, Penalty
from dprox.penalties.common import SLACK, as_numbers, per_column, require_length, store, within
from dprox.penalties.named import Named, as_named, keep_names, refuse_names, waits_for_names


class Constraint(Penalty):
    """A convex set. It has no strength, so alpha does not change it."""

    @abstractmethod
    def contains(self, x: Array) -> bool:
        """Whether x is in the set, up to rounding."""

    def value(self, x: Array) -> float:
        return 0.0 if self.contains(x) else np.inf

    def allowed_steps(self, steps: Array) -> Array:
        return steps

    def scaled(self, alpha: float) -> Penalty:
        return self


@documented
@dataclass(frozen=True, eq=False)
class Box(ByValue, Constraint):
    """`lower <= x <= upper`.

    Parameters
    ----------
    lower, upper : float, array-like or dict, default -inf and inf
        A bound for all columns, or one for each, in order or by name. A column that is bounded on
        one side only leaves no duality gap.

    Examples
    --------
    $numpy
    >>> penalty = dprox.penalties.Box(0, 1)
    >>> model = dprox.GeneralizedLinearModel(penalty=penalty)
    >>> penalty.prox(np.array([3.0, 0.5]), step=1.0)
    array([1. , 0.5])
    """

    lower: Any = -np.inf
    upper: Any = np.inf

    if TYPE_CHECKING:  # what may be given; it is kept as arrays

        def __init__(self, lower: PerColumn = -np.inf, upper: PerColumn = np.inf) -> None: ...

    def __post_init__(self) -> None:
        if waits_for_names(self, "lower", "upper"):
            return
        named, other = as_named(self.lower), as_named(self.upper)
        if named and other and other.applies_to(named.names):
            order = other.positions(named.names, "upper", "lower bound")
            store(self, "upper", Named(named.names, [other.values[at] for at in order]))
        keep_names(self, "lower", "upper")
        lower, upper = as_numbers("lower", self.lower), as_numbers("upper", self.upper)
        if lower.ndim and upper.ndim and len(lower) != len(upper):
            raise InputError(f"the box has {len(lower)} lower and {len(upper)} upper bounds")
        empty = (lower > upper) | np.isposinf(lower) | np.isneginf(upper)
        if empty.any():
            raise InputError(f"the box is empty in column {empty.argmax()}: check lower <= upper")
        store(self, "lower", lower if lower.ndim else float(lower))
        store(self, "upper", upper if upper.ndim else float(upper))

    def contains(self, x: Array) -> bool:
        return within(x, self.prox(x, 1.0))

    def prox(self, v: Array, step: Array | float) -> Array:
        return np.clip(v, per_column(self.lower, v), per_column(self.upper, v))

    def conjugate(self, v: Array) -> float | None:
        unbounded = np.isinf(self.lower)
        if np.any(unbounded != np.isinf(self.upper)) or np.all(unbounded):
            return None
        corner = np.where(v > 0, per_column(self.upper, v), per_column(self.lower, v))
        return float(np.vdot(v, np.where(np.isinf(corner), 0, corner)))

    def free(self, n_columns: int) -> Array:
        unbounded = np.isinf(self.lower) & np.isinf(self.upper)
        return np.flatnonzero(np.broadcast_to(unbounded, n_columns))

    def coordinate_form(self, n_columns: int) -> CoordinateForm:
        return CoordinateForm(
            *(np.full(n_columns, entry) for entry in (0.0, 0.0, self.lower, self.upper))
        )

    def validate(self, n_columns: int) -> None:
        refuse_names(self)
        require_length("lower bounds", self.lower, n_columns)
        require_length("upper bounds", self.upper, n_columns)


@documented
@dataclass(frozen=True)
class Simplex(Constraint):
    """`x >= 0` and `sum(x) = total`.

    Parameters
    ----------
    total : float, default 1.0
        What the coefficients add up to.

    Examples
    --------
    $numpy
    >>> penalty = dprox.penalties.Simplex()
    >>> model = dprox.GeneralizedLinearModel(penalty=penalty)
    >>> penalty.prox(np.array([3.0, 0.5]), step=1.0)
    array([1., 0.])
    """

    total: float = 1.0

    def __post_init__(self) -> None:
        require_number("total", self.total)

    def contains(self, x: Array) -> bool:
        return bool(x.min() >= 0 and abs(x.sum() - self.total) <= SLACK * self.total)

    def prox(self, v: Array, step: Array | float) -> Array:
        return _onto_simplex(v, step, self.total)

    def conjugate(self, v: Array) -> float:
        return self.total * float(v.max())


@dataclass(frozen=True)
class _Ball(Constraint):
    radius: float = 1.0

    def __post_init__(self) -> None:
        require_number("radius", self.radius)


@documented
class L1Ball(_Ball):
    """`sum(|x|) <= radius`.

    Parameters
    ----------
    radius : float, default 1.0
        The largest norm of the coefficients.

    Examples
    --------
    $numpy
    >>> penalty = dprox.penalties.L1Ball(2.0)
    >>> model = dprox.GeneralizedLinearModel(penalty=penalty)
    >>> penalty.prox(np.array([3.0, 0.5]), step=1.0)
    array([2., 0.])
    """

    def contains(self, x: Array) -> bool:
        return bool(np.abs(x).sum() <= self.radius * (1 + SLACK))

    def prox(self, v: Array, step: Array | float) -> Array:
        sizes = np.abs(v)
        if sizes.sum() <= self.radius:
            return v
        return np.sign(v) * _onto_simplex(sizes, step, self.radius) + 0.0  # no negative zeros

    def conjugate(self, v: Array) -> float:
        return self.radius * float(np.abs(v).max())


@documented
class L2Ball(_Ball):
    """`sqrt(sum(x^2)) <= radius`.

    Parameters
    ----------
    radius : float, default 1.0
        The largest norm of the coefficients.

    Examples
    --------
    $numpy
    >>> penalty = dprox.penalties.L2Ball()
    >>> model = dprox.GeneralizedLinearModel(penalty=penalty)
    >>> penalty.prox(np.array([3.0, 4.0]), step=1.0)
    array([0.6, 0.8])
    """

    def contains(self, x: Array) -> bool:
        return bool(np.linalg.norm(x) <= self.radius * (1 + SLACK))

    def prox(self, v: Array, step: Array | float) -> Array:
        # The answer is v / (1 + step * multiplier). Newton's method on 1 / norm rises to the
        # multiplier from below, and takes one round when the steps are equal.
        x, multiplier = v, 0.0
        while (norm := np.linalg.norm(x)) > self.radius * (1 + 1e-13):
            slope = np.vdot(x / norm, x / norm * step / (1 + step * multiplier))
            multiplier += (norm / self.radius - 1) / slope
            x = v / (1 + step * multiplier)
        return x

    def conjugate(self, v: Array) -> float:
        return self.radius * float(np.linalg.norm(v))


def _onto_simplex(v: Array, step: Array | float, total: float) -> Array:
    """`max(v - step * level, 0)`, at the level that gives this total."""
    steps = np.broadcast_to(step, v.shape)
    heights = v / steps
    heights -= heights.max()  # or a far larger v would round the total away
    order = np.argsort(-heights, axis=None)
    widths = steps.ravel()[order]
    levels = (np.cumsum(heights.ravel()[order] * widths) - total) / np.cumsum(widths)
    x = steps * np.maximum(heights - levels.max(), 0)
    return x * (total / x.sum())
