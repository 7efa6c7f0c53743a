"""Checking users' parameters, and turning a name such as "huber" into its object."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from math import inf, isfinite
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np

from dprox.errors import InputError

Chosen = TypeVar("Chosen")


class ByValue:
    """Equality by fields, for dataclasses (with `eq=False`) that hold arrays."""

    def __eq__(self: Any, other: Any) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(getattr(self, field.name), getattr(other, field.name))
            for field in fields(self)
        )

    def __hash__(self) -> int:
        return hash(type(self))


def require_number(
    name: str, value: Any, low: float = 0, high: float = inf, *, closed: bool = False
) -> None:
    """Refuse anything but a finite number between the bounds, which count only if `closed`."""
    finite = isinstance(value, Real) and isfinite(value)
    if finite and (low < float(value) < high or (closed and value in (low, high))):
        return
    left = "[" if closed and isfinite(low) else "("
    right = "]" if closed and isfinite(high) else ")"
    raise InputError(f"{name} must be a number in {left}{low:g}, {high:g}{right}, not {value!r}")


def require_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse anything but an integer of at least this size."""
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be an integer of at least {least}, not {value!r}")


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def choose(name: str, given: Any, kind: type, makers: Mapping[str, Callable[[], Chosen]]) -> Chosen:
    """`given` itself if it is of this kind, or the object that it names."""
    if isinstance(given, str) and given in makers:
        return makers[given]()
    if not isinstance(given, kind):
        raise InputError(
            f"{name} must be a {kind.__name__} or one of {', '.join(makers)}; got {given!r}"
        )
    return cast(Chosen, given)
