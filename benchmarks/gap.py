"""Duality gaps in float64 NumPy. This judges every tool, and shares no code with dprox.

Each loss is `A(margin) - y * margin` up to a constant. A dual point is a vector of fitted means
whose average is that of y (for the intercept), moved towards y until the penalty allows it.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special
from threadpoolctl import threadpool_limits

from benchmarks.problem import CORES, Solution

TILE_CELLS = 2**19
Array = np.ndarray


class Family(NamedTuple):
    cumulant: Callable[[Array], Array]
    mean: Callable[[Array], Array]
    conjugate: Callable[[Array], Array]
    # How far to shrink means that average `fitted`, so that a shift to `wanted` keeps them valid.
    shrinkage: Callable[[Array, Array], float]


def _least_ratio(wanted: Array, fitted: Array) -> float:
    return min(1.0, float(np.min(wanted / fitted)))


FAMILIES = {
    "squared": Family(lambda z: z * z / 2, lambda z: z, lambda m: m * m / 2, lambda *_: 1.0),
    "logistic": Family(
        lambda z: np.logaddexp(0, z),
        special.expit,
        lambda m: -special.entr(m.clip(0, 1)) - special.entr(1 - m.clip(0, 1)),
        lambda wanted, fitted: min(
            _least_ratio(wanted, fitted), _least_ratio(1 - wanted, 1 - fitted)
        ),
    ),
    "poisson": Family(np.exp, np.exp, lambda m: -special.entr(m.clip(0)) - m, _least_ratio),
    "multinomial": Family(
        lambda z: special.logsumexp(z, axis=-1),
        lambda z: special.softmax(z, axis=-1),
        lambda m: -special.entr(m.clip(0)),
        _least_ratio,
    ),
}


@dataclass
class Judge:
    X: Any  # sparse, or anything that gives dense tiles when sliced
    y: Array
    loss: str = "squared"
    l1_ratio: float = 1.0
    group_size: int = 1

    def __post_init__(self) -> None:
        self.family = FAMILIES[self.loss]
        self.X = self.X.astype(float) if sparse.issparse(self.X) else self.X
        classes = np.unique(self.y) if self.loss == "multinomial" else None
        self.Y = (self.y[:, None] if classes is None else self.y[:, None] == classes).astype(float)
        self.rows, self.width = self.Y.shape

    def largest_alpha(self) -> float:
        centred = self.Y - self.Y.mean(0)
        none = np.zeros((self.X.shape[1], 0))
        _, gradient = _products(self.X, none, lambda margins, rows: centred[rows])
        return float(self._norms(gradient).max() / self.rows / self._weight() / self.l1_ratio)

    def null_objective(self) -> float:
        conjugate = self.family.conjugate
        return conjugate(self.Y).sum() / self.rows - conjugate(self.Y.mean(0)).sum()

    def assess(self, solution: Solution) -> tuple[Array, Array]:
        """The objective and the gap at each alpha, over the intercept-only model's objective."""
        count, shape = len(solution.alphas), (len(solution.alphas), -1, self.width)
        coefs = solution.coefs.toarray().reshape(shape).transpose(1, 0, 2)

        def weights(margins: Array, rows: slice) -> Array:
            means = self.family.mean(margins.reshape(-1, count, self.width) + solution.intercepts)
            ones = np.ones((len(means), 1))
            return np.hstack([means.reshape(len(means), -1), self.Y[rows], ones])

        margins, sums = _products(self.X, coefs.reshape(len(coefs), -1), weights)
        *by_mean, by_target, by_one = np.hsplit(sums, self.width * np.arange(1, count + 2))
        bounds = []
        for k, alpha in enumerate(solution.alphas):
            z = margins[:, k * self.width : (k + 1) * self.width] + solution.intercepts[k]
            means, shrinkage, shift = self._balanced_means(z)
            gradient = (shrinkage * by_mean[k] + by_one * shift - by_target) / self.rows
            bounds.append((self._primal(z, coefs[:, k], alpha), self._dual(means, gradient, alpha)))
        primal, dual = np.transpose(bounds)
        saturated, null = self.family.conjugate(self.Y).sum() / self.rows, self.null_objective()
        return (primal + saturated) / null, (primal - dual) / null

    def _balanced_means(self, margins: Array) -> tuple[Array, float, Array]:
        means = self.family.mean(margins)
        shrinkage = self.family.shrinkage(self.Y.mean(0), means.mean(0))
        shift = self.Y.mean(0) - shrinkage * means.mean(0)
        return shrinkage * means + shift, shrinkage, shift

    def _primal(self, margins: Array, coef: Array, alpha: float) -> float:
        loss = (self.family.cumulant(margins).sum() - np.vdot(self.Y, margins)) / self.rows
        lasso, ridge = self._weight() * self._norms(coef).sum(), np.square(coef).sum() / 2
        return loss + alpha * (self.l1_ratio * lasso + (1 - self.l1_ratio) * ridge)

    def _dual(self, means: Array, gradient: Array, alpha: float) -> float:
        def value(scale: float) -> float:
            return -self.family.conjugate(self.Y + scale * (means - self.Y)).sum() / self.rows

        norms, limit = self._norms(gradient), alpha * self.l1_ratio * self._weight()
        feasible = value(limit / max(limit, norms.max()))
        if self.l1_ratio == 1:
            return feasible
        excess = np.square((norms - limit).clip(0)).sum()
        return max(feasible, value(1.0) - excess / (2 * alpha * (1 - self.l1_ratio)))

    def _weight(self) -> float:
        return self.group_size**0.5

    def _norms(self, x: Array) -> Array:
        starts = np.arange(0, len(x), self.group_size)
        return np.sqrt(np.add.reduceat(np.square(x).sum(1), starts))


def _products(
    X: Any, coefs: Array, weights: Callable[[Array, slice], Array]
) -> tuple[Array, Array]:
    """`margins = X @ coefs` and `X.T @ weights(margins, rows)`, in one read."""
    if sparse.issparse(X):
        margins = X @ coefs
        return margins, X.T @ weights(margins, slice(None))
    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        by_column = isinstance(X, np.ndarray) and not X.flags.c_contiguous
        return (_by_columns if by_column else _by_rows)(X, coefs, weights, pool)


def _by_rows(X: Any, coefs: Array, weights: Callable, pool: Any) -> tuple[Array, Array]:
    margins = np.empty((X.shape[0], coefs.shape[1]))
    step = max(32, TILE_CELLS // X.shape[1])
    chunk = getattr(X, "chunks", (16 * step,))[0]

    def share(start: int) -> Array:
        block, total = np.asarray(X[start : start + chunk]), 0.0
        for first in range(0, len(block), step):
            tile = block[first : first + step].astype(float)
            rows = slice(start + first, start + first + len(tile))
            margins[rows] = tile @ coefs
            total += weights(margins[rows], rows).T @ tile
        return total

    return margins, sum(pool.map(share, range(0, X.shape[0], chunk))).T


def _by_columns(X: Array, coefs: Array, weights: Callable, pool: Any) -> tuple[Array, Array]:
    support, step = np.flatnonzero(coefs.any(1)), max(1, TILE_CELLS // len(X))
    margins = X[:, support].astype(float) @ coefs[support]
    by_row = weights(margins, slice(None))
    panels = (X[:, start : start + step] for start in range(0, X.shape[1], step))
    return margins, np.vstack(list(pool.map(lambda panel: panel.T.astype(float) @ by_row, panels)))
