"""What a loss must provide."""

from abc import ABC, abstractmethod

import numpy as np

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.errors import InputError


@documented
class Loss(ABC):
    """A convex function of one row's margin, with infimum zero.

    `target` broadcasts against `margin`. A loss works entry by entry, unless it is `coupled`: then
    the last axis of `margin` holds one row's classes, and `target` has length one on that axis.
    A subclass needs `value` and `derivative`.

    Attributes
    ----------
    smooth : bool, default True
        Set it to False if the loss has a kink.
    classifies : bool, default False
        Whether the targets are class numbers 0, 1, ..., which makes the model a classifier.
    coupled : bool, default False
        Whether a row has a margin for each class, and one loss for them all.
    valid_targets : str
        What `accepts` allows, for the error message.

    Examples
    --------
    $diabetes
    >>> class SquaredError(dprox.losses.Loss):
    ...     def value(self, target, margin):
    ...         return (margin - target) ** 2
    ...     def derivative(self, target, margin):
    ...         return 2 * (margin - target)
    >>> dprox.GeneralizedLinearModel(loss=SquaredError()).fit(X, y).result_.converged
    True
    """

    quadratic = False  # exactly half the squared error, so that a Gram matrix describes it
    smooth = True
    coupled = False
    rowwise = True  # a sum over the rows, as every loss is but `Cox`
    classifies = False
    valid_targets = "finite numbers"

    @abstractmethod
    def value(self, target: Array, margin: Array) -> Array:
        """The loss, shaped like `margin` (coupled: with a last axis of length one)."""

    @abstractmethod
    def derivative(self, target: Array, margin: Array) -> Array:
        """The derivative in the margin (at a kink, a subgradient), shaped like `margin`."""

    def curvature(self, target: Array, margin: Array) -> Array:
        """The second derivative, shaped like `margin` (coupled: with the last axis twice)."""
        width = 1e-5 * (1 + np.abs(margin))
        rise = self.derivative(target, margin + width) - self.derivative(target, margin - width)
        return rise / (2 * width)

    def value_and_derivative(self, target: Array, margin: Array) -> tuple[Array, Array]:
        """Both at once; worth overriding where they share work."""
        return self.value(target, margin), self.derivative(target, margin)

    @property
    def iterates_intercept(self) -> bool:
        """Whether the intercept is still to be found once the columns are centred."""
        return self.rowwise and not self.quadratic

    def margin_shape(self, target_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of one row's margin, given that of its numeric target."""
        return target_shape

    def accepts(self, target: Array) -> Array:
        """Which of these finite targets are among the `valid_targets`."""
        return np.ones(target.shape, dtype=bool)

    def mean(self, margin: Array) -> Array:
        """The prediction that a margin stands for."""
        return margin

    def smoothed(self, width: float) -> "Loss | None":
        """The Moreau envelope, which `solver="auto"` needs of a loss that is not `smooth`.

        That is the minimum over u of `value(target, u) + (u - margin)^2 / (2 * width)`.
        """
        return None


class JointLoss(Loss):
    """A loss whose value and derivative come from one computation."""

    def __init_subclass__(cls) -> None:
        if "value" in vars(cls) and "value_and_derivative" not in vars(cls):
            raise InputError(
                f"{cls.__name__} overrides value, which a fit would ignore in a built-in loss: "
                "subclass dprox.losses.Loss instead"
            )

    @abstractmethod
    def value_and_derivative(self, target: Array, margin: Array) -> tuple[Array, Array]: ...

    def value(self, target: Array, margin: Array) -> Array:
        return self.value_and_derivative(target, margin)[0]

    def derivative(self, target: Array, margin: Array) -> Array:
        return self.value_and_derivative(target, margin)[1]


def is_binary(target: Array) -> Array:
    """Which targets are 0 or 1."""
    return (target == 0) | (target == 1)
