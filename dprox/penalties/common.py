"""Pieces that several penalties use."""

from typing import Any, Self

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.errors import InputError
from dprox.parameters import require_number
from dprox.penalties.base import Penalty

SLACK = 1e-9  # relative: projections and averages land this near a set, not always on it
_TINY_MOVE = 1e-12  # a move from zero so short that only the penalty's slope there counts


class WithStrength(Penalty):
    """A frozen dataclass with a `strength`, which `scaled` multiplies."""

    strength: float

    def __post_init__(self) -> None:
        require_number("strength", self.strength, closed=True)

    def scaled(self, alpha: float) -> Self:
        return self._with(strength=self.strength * alpha)

    def _with(self, **attributes: Any) -> Self:
        changed = object.__new__(type(self))  # shares the arrays, and skips their validation
        vars(changed).update(vars(self), **attributes)
        return changed


def store(penalty: Penalty, name: str, value: Any) -> None:
    """Set an attribute of a frozen dataclass while it is being made."""
    object.__setattr__(penalty, name, value)


def as_numbers(name: str, values: Any) -> Array:
    """A float64 copy of a number or a vector without NaN."""
    try:
        numbers = np.array(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers") from None
    if numbers.ndim > 1 or np.isnan(numbers).any():
        raise InputError(f"{name} must be a flat list of numbers without NaN")
    return numbers


def as_factors(name: str, values: Any) -> Array:
    """A vector of multipliers, from 0 (not penalised) to infinity (excluded)."""
    factors = as_numbers(name, values)
    if factors.ndim != 1 or (factors < 0).any():
        raise InputError(f"{name} must be a list of non-negative numbers")
    return factors


def as_bounds(bounds: Any) -> Array:
    """`(lower, upper)` as an array of two numbers or of two vectors. None is no bound."""
    try:
        lower, upper = bounds
    except (TypeError, ValueError):
        raise InputError(f"bounds must be a pair (lower, upper), not {bounds!r}") from None
    lower = as_numbers("lower bounds", -np.inf if lower is None else lower)
    upper = as_numbers("upper bounds", np.inf if upper is None else upper)
    if lower.ndim and upper.ndim and len(lower) != len(upper):
        raise InputError(f"there are {len(lower)} lower and {len(upper)} upper bounds")
    if (without_zero := (lower > 0) | (upper < 0)).any():
        where = f" in column {without_zero.argmax()}" if without_zero.ndim else ""
        raise InputError(
            "A path starts at zero and needs lower <= 0 <= upper, but the bounds exclude "
            f"zero{where}. "
            "To keep a coefficient away from zero, put its least effect in the offset."
        )
    return np.array(np.broadcast_arrays(lower, upper))


def require_length(name: str, values: Any, n_columns: int) -> None:
    """Refuse a vector that does not have one entry per column."""
    if np.ndim(values) and len(values) != n_columns:
        raise InputError(f"{name}: {len(values)} entries, but the data has {n_columns} columns")


def per_column(values: Any, x: Array) -> Any:
    """One value per column (or one for all), shaped to broadcast against the coefficients."""
    if x.ndim > 1 and isinstance(values, np.ndarray):
        return values.reshape((-1,) + (1,) * (x.ndim - 1))
    return values


def column_maxima(values: Array) -> Array:
    """The largest of each column's values, over classes or tasks."""
    return values if values.ndim == 1 else _row_maxima(np.ascontiguousarray(values, np.float64))


@njit(cache=True, nogil=True)
def _row_maxima(values: Array) -> Array:
    """NumPy's own takes ten times as long over a short last axis."""
    out = np.empty(len(values))
    for j in range(len(values)):
        largest = values[j, 0]
        for k in range(1, values.shape[1]):
            largest = np.maximum(largest, values[j, k])
        out[j] = largest
    return out


def within(x: Array, projected: Array) -> bool:
    """Whether x is its own projection on a box, up to rounding."""
    return bool((np.abs(x - projected) <= SLACK * np.abs(x)).all())


def soft_threshold(v: Array, threshold: Array | float) -> Array:
    """`sign(v) * max(|v| - threshold, 0)`."""
    return v - np.minimum(np.maximum(v, -threshold), threshold)


def ratio_or_inf(top: Array, bottom: Array | float) -> Array:
    """`top / bottom`, and infinity wherever `bottom` is zero."""
    if not isinstance(bottom, np.ndarray) and bottom > 0:  # the usual case, and much quicker
        return top / bottom
    return np.divide(top, bottom, out=np.full(top.shape, np.inf), where=np.greater(bottom, 0))


def scale_within(sizes: Array, limit: Array | float) -> float:
    """The largest s in [0, 1] with `s * sizes <= limit` wherever the limit is above zero."""
    if not isinstance(limit, np.ndarray):
        return float(limit / sizes.max(initial=limit)) if limit > 0 else 1.0
    ratios = np.divide(sizes, limit, out=np.zeros(sizes.shape), where=np.greater(limit, 0))
    return 1 / float(np.max(ratios, initial=1.0))


def zeroing_strength(penalty: Penalty, v: Array) -> float | None:
    """The least multiple of the penalty that holds x at zero against the negative gradient `v`.

    It is found from the prox alone, and is None if no multiple does, or if any does.
    """
    steepest = float(np.abs(v).max())

    def holds(power: float) -> bool:
        return not penalty.prox(v * (_TINY_MOVE / steepest), _TINY_MOVE * 2**power).any()

    low, high = -30.0, 30.0
    if holds(low) or not holds(high):
        return None
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return steepest * 2**high
