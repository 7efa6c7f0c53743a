"""Synthetic data, a source that counts its own reads, and a separate float64 gap."""

import numpy as np
from scipy.signal import lfilter

from dprox.data.matrices.dense import ArraySource


def correlated(n_rows, n_columns, support=12, seed=0, correlation=0.6, noise=0.5):
    """Neighbouring columns are correlated, and three factors are common to all."""
    random = np.random.default_rng(seed)
    white = random.standard_normal((n_rows, n_columns), np.float32)
    X = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], white, axis=1).astype(np.float32)
    X += (0.3 * random.normal(size=(n_rows, 3)) @ random.normal(size=(3, n_columns))).astype("f4")
    signal = X[:, random.choice(n_columns, support, replace=False)] @ random.normal(size=support)
    return X, signal / signal.std() + noise * random.normal(size=n_rows)


class Counted(ArraySource):
    """An array that poses as a store, and counts the rows that are read from it."""

    resident = False

    def __init__(self, array):
        super().__init__(array)
        self.reads = []

    def tiles(self, start, stop, size):
        self.reads.append(stop - start)
        return super().tiles(start, stop, size)

    def take(self, lines):
        self.reads.append(len(lines))
        return super().take(lines)

    @property
    def passes(self):
        return sum(self.reads) / self.bounds[-1]


def relative_gaps(X, y, alphas, coefs, intercepts):
    """The Lasso's duality gap at each alpha, over the objective of the intercept alone."""
    X, n = X.astype(np.float64), len(y)
    residuals = y[:, None] - X @ coefs.T - intercepts
    primal = (residuals**2).sum(0) / (2 * n) + alphas * np.abs(coefs).sum(1)
    residuals -= residuals.mean(0)
    dual_point = residuals * np.minimum(1, n * alphas / np.abs(X.T @ residuals).max(0))
    dual = (y - y.mean()) @ dual_point / n - (dual_point**2).sum(0) / (2 * n)
    return (primal - dual) / (y.var() / 2)


def path_gaps(X, y, path):
    return relative_gaps(X, y, path.alphas, path.coefs.toarray(), path.intercepts)


def model_gap(X, y, model):
    return relative_gaps(X, y, np.array([model.alpha_]), model.coef_[None], model.intercept_)[0]


def largest_alpha(X, y):
    return np.abs(X.T @ (y - y.mean())).max() / len(y)
