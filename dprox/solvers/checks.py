"""Checks of a gradient and of a prox, each against its definition."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.linalg import norm
from numpy.typing import ArrayLike

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.errors import InputError
from dprox.penalties.base import Penalty
from dprox.solvers.function import CountedFunction, Fun, Prox, ProxOnly, as_penalty, as_point

_COORDINATES = 50  # probed one at a time; more than these are probed along random directions


@documented
def check_gradient(fun: Fun, x: ArrayLike, *, tol: float = 1e-5) -> float:
    """Compare the gradient of `fun` at x with central differences of its value.

    Parameters
    ----------
    fun : callable
        Returns the value and the gradient at x.
    x : array-like
        A point away from kinks and from the minimum.
    tol : float, default 1e-5
        The relative error allowed.

    Returns
    -------
    float
        The largest error, relative to the gradient's size.

    Raises
    ------
    InputError
        If that is above `tol`. The message names the place.

    Examples
    --------
    $bowl
    >>> dprox.check_gradient(bowl, [1, 2]) < 1e-8
    True
    """
    function = CountedFunction(fun)
    point = function.at(as_point("x", x))
    if not (np.isfinite(point.value) and np.isfinite(point.gradient).all()):
        raise InputError("fun is not finite at this x")
    widths = np.logspace(-2, -8, 4) * (np.abs(point.x).max() or 1.0)
    scale, worst = np.abs(point.gradient).max(), 0.0
    for place, direction in _directions(point.x.shape):
        claimed = np.vdot(point.gradient, direction)
        slopes = np.array([_slope(function, point.x, direction, width) for width in widths])
        measured = slopes[np.nan_to_num(np.abs(slopes - claimed), nan=np.inf).argmin()]
        error = abs(measured - claimed) / (max(scale, abs(measured)) or 1.0)
        if not error <= tol:
            raise InputError(
                f"the gradient {place} is {claimed:.8g}, but differences give {measured:.8g}"
            )
        worst = max(worst, float(error))
    return worst


@documented
def check_prox(
    penalty: Penalty | Prox | str,
    v: ArrayLike,
    step: Array | float = 1.0,
    *,
    value: Callable[[Array], float] | None = None,
    tol: float = 1e-9,
) -> float:
    """Check that `prox(v, step)` minimises `g(x) + sum((x - v)^2 / (2 step))`, against rivals.

    Parameters
    ----------
    penalty : dprox.penalties.Penalty, str or callable
        A penalty, its name, or a function `prox(v, step)`.
    v : array-like
        The point to apply it to.
    step : float or ndarray, default 1.0
        The step, or one for each entry.
    value : callable, optional
        The penalty g, which a plain prox function needs.
    tol : float, default 1e-9
        The relative margin allowed.

    Returns
    -------
    float
        The largest relative margin by which a rival wins.

    Raises
    ------
    InputError
        If that is above `tol`.

    Examples
    --------
    >>> import dprox
    >>> dprox.check_prox(lambda v, step: v / (1 + step), [1, 2], value=lambda x: x @ x / 2) < 1e-9
    True
    """
    centre = as_point("v", v)
    term = as_penalty(penalty, centre)
    if value is None and isinstance(term, ProxOnly):
        raise InputError("checking a prox function needs value=, the penalty that it belongs to")
    if not np.all(np.greater(step, 0) & np.less(step, term.max_step)):
        raise InputError(f"step must lie between 0 and {term.max_step:g}")

    def cost(x: Array) -> float:
        return float((value or term.value)(x) + np.sum((x - centre) ** 2 / step) / 2)

    answer = term.prox(centre, step)
    if not np.isfinite(least := cost(answer)):
        raise InputError("the prox returns a point at which the penalty is not finite")
    best = min([least, *map(cost, _rivals(term, centre, step, answer))])
    excess = (least - best) / (max(abs(least), abs(best)) or 1.0)
    if excess > tol:
        raise InputError(f"the prox's answer costs {least:.10g}, but another costs {best:.10g}")
    return excess


def _slope(function: CountedFunction, x: Array, direction: Array, width: float) -> float:
    with np.errstate(all="ignore"):  # a wide difference may leave the function's domain
        after, before = function([x + width * direction, x - width * direction])
    return (after.value - before.value) / (2 * width)


def _directions(shape: tuple[int, ...]) -> Iterator[tuple[str, Array]]:
    """Unit vectors, each with a phrase that names it."""
    if np.prod(shape) > _COORDINATES:
        for direction in np.random.default_rng(0).normal(size=(10, *shape)):
            yield "along a random direction", direction / norm(direction)
        return
    for index in np.ndindex(shape):
        direction = np.zeros(shape)
        direction[index] = 1.0
        yield f"at x{list(index)}", direction


def _rivals(penalty: Penalty, v: Array, step: Array | float, answer: Array) -> Iterator[Array]:
    """Points near and far. Other answers of the prox stay on a constraint's surface."""
    yield v
    scale = max(norm(v), norm(answer)) or 1.0
    for distance in np.logspace(0, -4, 5):
        for signed in (distance, -distance):
            yield answer + signed * (v - answer)
            yield answer * (1 + signed)
            yield penalty.prox(v, step * (1 - distance / 2))
            for _, direction in _directions(v.shape):
                yield answer + signed * scale * direction
                yield penalty.prox(v + signed * scale * direction, step)
