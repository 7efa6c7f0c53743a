"""Smooth losses for classes."""

from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.losses.base import JointLoss, is_binary
from dprox.losses.logistic_kernel import logistic
from dprox.losses.multinomial_kernel import multinomial


@documented
@dataclass(frozen=True)
class Logistic(JointLoss):
    """`log(1 + exp(m)) - y * m`, for y in {0, 1}.

    $margin

    Examples
    --------
    $iris
    >>> loss = dprox.losses.Logistic()
    >>> dprox.GeneralizedLinearModel(0.01, loss=loss).fit(X, y == 2).result_.converged
    True
    """

    classifies = True
    valid_targets = "two classes, 0 and 1"

    def value_and_derivative(self, target: Array, margin: Array) -> tuple[Array, Array]:
        margin = np.asarray(margin, np.float64)
        if np.shape(target) != margin.shape:
            margin = np.broadcast_to(margin, np.broadcast_shapes(np.shape(target), margin.shape))
        value, slope = np.empty_like(margin), np.empty_like(margin)
        value[...], slope[...] = margin, target
        logistic(value.ravel("K"), slope.ravel("K"))
        return value, slope

    def curvature(self, target: Array, margin: Array) -> Array:
        odds = _smaller_odds(margin)
        return odds / np.square(1 + odds)

    def accepts(self, target: Array) -> Array:
        return is_binary(target)

    def mean(self, margin: Array) -> Array:
        odds = _smaller_odds(margin)
        return np.maximum(odds, margin > 0) / (1 + odds)


@documented
@dataclass(frozen=True)
class Multinomial(JointLoss):
    """`log(sum_k exp(m_k)) - m_y`, for a class number y.

    $margin

    Examples
    --------
    $iris
    >>> loss = dprox.losses.Multinomial()
    >>> dprox.GeneralizedLinearModel(0.01, loss=loss).fit(X, y).result_.converged
    True
    """

    coupled = True
    classifies = True
    valid_targets = "class numbers 0, 1, ..."

    def value_and_derivative(self, target: Array, margin: Array) -> tuple[Array, Array]:
        if np.ndim(target) == np.ndim(margin) == 3 and margin.strides[0] < margin.strides[1]:
            # A pass gives rows x models x classes with the rows adjacent: keep them so.
            value, slope = self.value_and_derivative(target.swapaxes(0, 1), margin.swapaxes(0, 1))
            return value.swapaxes(0, 1), slope.swapaxes(0, 1)
        *leading, width = np.broadcast_shapes(np.shape(target), np.shape(margin))
        shape = leading or [1]
        slope, labels = np.empty((*shape[:-1], width, shape[-1])), np.empty(shape)
        slope.swapaxes(-1, -2)[...], labels[..., None][...] = margin, target
        value = np.empty(shape)
        flat = prod(shape[:-1]), shape[-1]
        multinomial(
            labels.reshape(flat), slope.reshape(flat[0], width, flat[1]), value.reshape(flat)
        )
        return value.reshape(*leading, 1), slope.swapaxes(-1, -2).reshape(*leading, width)

    def curvature(self, target: Array, margin: Array) -> Array:
        chances = self.mean(margin)
        return chances[..., None] * (np.eye(margin.shape[-1]) - chances[..., None, :])

    def accepts(self, target: Array) -> Array:
        return (target >= 0) & (target == np.floor(target))

    def mean(self, margin: Array) -> Array:
        odds = np.exp(_below_largest(margin))
        return odds / _sum_classes(odds)


def _smaller_odds(margin: Array) -> Array:
    """`exp(-|m|)`, which cannot overflow."""
    odds = np.copysign(margin, -1.0)
    return np.exp(odds, out=odds)


# NumPy's own reductions are several times slower than these over a short last axis.
def _below_largest(margin: Array) -> Array:
    return margin - reduce(np.maximum, np.moveaxis(margin, -1, 0))[..., None]


def _sum_classes(values: Array) -> Array:
    return np.einsum("...k->...", values)[..., None]
