"""The smooth term, as an algorithm sees it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from dprox.arrays import Array


class Evaluation(NamedTuple):
    """The smooth term at one point."""

    x: Array
    value: float
    gradient: Array


class Smooth(Protocol):
    """A function to minimise. One call is one pass over the data, however many points it takes."""

    @property
    def quadratic(self) -> bool:
        """Whether the gradient is affine in x, and so can be extrapolated without a pass."""

    def __call__(self, points: Sequence[Array]) -> list[Evaluation]: ...
