"""The best point in the span of a few evaluated ones, found without a pass.

Near its optimum a smooth loss is almost quadratic, so its gradient at a combination of points is
that combination of their gradients. Between steps by a rough Hessian, this search does what
conjugate gradients do for a preconditioner.
"""

from collections.abc import Sequence

import numpy as np

from dprox.arrays import Array
from dprox.penalties.base import CoordinateForm
from dprox.solvers.smooth import Evaluation

_CUBIC_SHARE = 0.03  # of the second-order term between two points, up to which they are combined
_LENGTHS = 1.0, 0.7, 0.4, 0.2


def nearly_quadratic(first: Evaluation, second: Evaluation, noise: float) -> bool:
    """Whether the loss between them follows the trapezoid rule, up to the noise in its values."""
    move = second.x - first.x
    start, end = np.vdot(first.gradient, move), np.vdot(second.gradient, move)
    error = abs(second.value - first.value - (start + end) / 2)
    return bool(error <= _CUBIC_SHARE * (end - start) + noise)


def combine(points: Sequence[Evaluation], form: CoordinateForm) -> tuple[Array, Array]:
    """The combination with about the lowest objective, and the gradient expected there.

    It is sought from the last point, with the penalty linear in that point's orthant, and along the
    way to each of the others. The true penalty then chooses.
    """
    *others, last = points
    if not others:
        return last.x, last.gradient
    x, gradient = last.x.ravel(), last.gradient.ravel()
    l1, l2, lower, upper = (np.repeat(field, last.x.shape[1]) for field in form)
    moves = np.array([other.x.ravel() - x for other in others])
    used = np.flatnonzero(moves.any(axis=0))
    changes = np.array([other.gradient.ravel() - gradient for other in others])
    moves, x, l1, l2, lower, upper = (a[..., used] for a in (moves, x, l1, l2, lower, upper))
    slope = gradient[used] + l2 * x
    bends = moves @ (changes[:, used] + l2 * moves).T
    bends = (bends + bends.T) / 2
    diagonal = np.where(np.diag(bends) > 0, np.diag(bends), np.inf)

    def rise(mix: Array) -> float:
        moved = x + (move := mix @ moves)
        if (moved < lower).any() or (moved > upper).any():
            return np.inf
        return float(slope @ move + mix @ bends @ mix / 2 + l1 @ (np.abs(moved) - np.abs(x)))

    descent = -moves @ _least_subgradient(x, slope, l1, lower, upper)
    units = diagonal**-0.5
    newton = units * np.linalg.lstsq(bends * np.outer(units, units), descent * units, 1e-6)[0]
    singly = np.diag(np.clip(descent / diagonal, 0, 1))
    mixes = [0 * newton, *np.outer(_LENGTHS, newton), *singly, *np.eye(len(others))]
    mix, combined = min(mixes, key=rise), last.x.flatten()
    combined[used] += mix @ moves
    return combined.reshape(last.x.shape), last.gradient + (mix @ changes).reshape(last.x.shape)


def _least_subgradient(x: Array, slope: Array, l1: Array, lower: Array, upper: Array) -> Array:
    left = np.where(x <= lower, -np.inf, slope + np.where(x > 0, l1, -l1))
    right = np.where(x >= upper, np.inf, slope + np.where(x < 0, -l1, l1))
    return np.clip(0.0, left, right)
