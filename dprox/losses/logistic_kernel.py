"""The logistic loss in one vectorised loop. Calls to libm would take most of a pass's time."""

from math import factorial, log

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit

_EXP = tuple(1 / factorial(k) for k in range(16))
_ATANH = tuple(1 / (2 * k + 1) for k in range(16))
_LOG2_HIGH = float(np.float32(log(2)))  # its multiples are exact
_LOG2_LOW = -1.904654299957768e-09  # log(2) - _LOG2_HIGH
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_UNDERFLOW = 700.0
# Nothing may be reordered here: the rounding is the method.
_inlined = njit(forceinline=True, fastmath={"contract"}, error_model="numpy")


@_inlined
def _series(c: tuple[float, ...], x: float) -> float:
    """Sixteen terms, written out: a loop here would keep the caller's from being vectorised."""
    square = x * x
    fourth = square * square
    low = c[0] + c[1] * x + (c[2] + c[3] * x) * square
    next_up = c[4] + c[5] * x + (c[6] + c[7] * x) * square
    higher = c[8] + c[9] * x + (c[10] + c[11] * x) * square
    highest = c[12] + c[13] * x + (c[14] + c[15] * x) * square
    return low + fourth * (next_up + fourth * (higher + fourth * highest))


@_inlined
def exp_of_minus(size: float) -> float:
    """`2^k * exp(r)`, with `|r| <= log(2) / 2`."""
    x = -min(size, _UNDERFLOW)
    rounded = np.float64(x * (1 / _LOG2_HIGH) + _ROUNDER)
    k = rounded - _ROUNDER
    power = np.int64((rounded.view(np.int64) + 1023) << 52).view(np.float64)
    small = _series(_EXP, x - k * _LOG2_HIGH - k * _LOG2_LOW)
    return 0.0 if size > _UNDERFLOW else power * small


@njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def logistic(value: Array, slope: Array) -> None:
    """In place: `value` brings the margins, and `slope` the targets."""
    for i in range(len(value)):
        sign = 1.0 - 2.0 * slope[i]
        error = sign * value[i]  # positive on the wrong side; this form has no cancellation
        odds = exp_of_minus(abs(error))
        ratio = odds / (2.0 + odds)  # log(1 + odds) is twice its inverse hyperbolic tangent
        value[i] = 2.0 * ratio * _series(_ATANH, ratio * ratio) + (0.0 if error < 0 else error)
        slope[i] = sign * (1.0 if error > 0 else odds) / (1.0 + odds)
