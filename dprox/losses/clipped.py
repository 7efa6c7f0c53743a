"""A robust loss, computed so that far targets cannot swamp the others."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dprox.arrays import Array
from dprox.losses.base import JointLoss, Loss
from dprox.losses.kinked import Absolute, Quantile
from dprox.losses.regression import Huber

_FAR = 1e150


def has_straight_tails(loss: Loss | None) -> bool:
    """Whether it depends on the residual alone, and grows linearly. A subclass need not."""
    return type(loss) in (Absolute, Huber, Quantile)


@dataclass(frozen=True, eq=False)
class ClippedTargets(JointLoss):
    """`base(target - centre, margin) - excess(target)`, for a loss with straight tails.

    The excess is what a target adds by lying beyond `low` or `high`. It is the same at any margin,
    so the solution is that of `base`, but for `centre` in the intercept. The value is negative
    where a margin follows its target past one of those.
    """

    base: Loss  # a function of `margin - target`
    centre: Array
    low: Array
    high: Array
    room: Array  # `base` is straight for residuals of this size and more

    def __post_init__(self) -> None:
        object.__setattr__(self, "smooth", self.base.smooth)

    def value_and_derivative(self, target: Array, margin: Array) -> tuple[Array, Array]:
        # Subtracting the whole excess would cancel, so the target is first brought near.
        least = np.minimum(self.low, margin - self.room)
        near = np.clip(target - self.centre, least, np.maximum(self.high, margin + self.room))
        value, slope = self.base.value_and_derivative(near, margin)
        return value - self._beyond(near), slope

    def curvature(self, target: Array, margin: Array) -> Array:
        return self.base.curvature(target - self.centre, margin)

    def smoothed(self, width: float) -> Loss | None:
        base = self.base.smoothed(width)
        return base and replace(self, base=base, room=self.room + width * np.ptp(self._tails))

    def excess(self, target: Array, margin: Array) -> Array:
        """Shaped like `margin`, whose values do not matter."""
        return np.broadcast_to(self._beyond(target - self.centre), margin.shape)

    def _beyond(self, target: Array) -> Array:
        past, (left, right) = np.clip(target, self.low, self.high) - target, self._tails
        return np.maximum(left * past, right * past)

    @cached_property
    def _tails(self) -> Array:
        return self.base.derivative(np.zeros(2), np.array([-_FAR, _FAR]))
