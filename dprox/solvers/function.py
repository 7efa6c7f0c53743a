"""A user's function and prox, in the form that the algorithms take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from dprox import penalties
from dprox.arrays import Array
from dprox.errors import InputError
from dprox.penalties.base import Penalty
from dprox.solvers.smooth import Evaluation

Fun: TypeAlias = Callable[[Array], tuple[Any, Any]]
Prox: TypeAlias = Callable[[Array, float], Any]


@dataclass
class CountedFunction:
    """`fun(x) -> (value, gradient)` as a `Smooth` that counts its calls."""

    fun: Fun
    calls: int = 0
    quadratic = False

    def __call__(self, points: Sequence[Array]) -> list[Evaluation]:
        return [self.at(x) for x in points]

    def at(self, x: Array) -> Evaluation:
        self.calls += 1
        answer = self.fun(x.copy())  # copies both ways: `fun` may write to x, or reuse a buffer
        if not isinstance(answer, tuple | list) or len(answer) != 2 or np.size(answer[0]) != 1:
            raise InputError("fun must return a pair: the value (one number) and the gradient")
        return Evaluation(x, float(np.ravel(answer[0])[0]), _like(x, answer[1], "the gradient"))


@dataclass(frozen=True)
class ProxOnly(Penalty):
    """A penalty known by its prox alone. Its value is left out of the objective."""

    function: Prox

    def value(self, x: Array) -> float:
        return 0.0

    def prox(self, v: Array, step: Array | float) -> Array:
        return _like(v, self.function(v.copy(), float(np.min(step))), "the prox")


def as_penalty(penalty: Any, x: Array) -> Penalty:
    """The penalty for this x, from an object, a name or a prox function."""
    if callable(penalty) and not isinstance(penalty, Penalty | type):
        return ProxOnly(penalty)
    resolved = penalties.resolve(penalty)
    resolved.validate(len(x))
    return resolved


def as_point(name: str, x: Any) -> Array:
    """A finite float64 copy with at least one axis."""
    given = np.asarray(x)
    if given.dtype.kind not in "biuf" or given.size == 0 or not np.isfinite(given).all():
        raise InputError(f"{name} must be an array of finite real numbers")
    return np.array(given, dtype=np.float64, ndmin=1)


def _like(x: Array, values: Any, name: str) -> Array:
    copied = np.array(values, dtype=np.float64, ndmin=1)
    if copied.shape != x.shape:
        raise InputError(f"{name} has shape {copied.shape}, but x has shape {x.shape}")
    return copied
