"""Block coordinate descent on a quadratic, for the group Lasso, MCP and SCAD.

Sweeps find the support. Where they crawl, as on correlated columns, Newton steps on it finish.

Breheny and Huang (2015), "Group descent algorithms for nonconvex penalized linear and logistic
regression models with grouped predictors".
"""

import numpy as np
from scipy.linalg.lapack import dposv

from dprox.arrays import Array
from dprox.penalties.base import BlockForm, CoordinateForm
from dprox.solvers.inner import block_kernels
from dprox.solvers.inner.cholesky import copy_submatrix
from dprox.solvers.inner.coordinate import Accuracy, descend
from dprox.solvers.inner.quadratic import Quadratic, add_product
from dprox.solvers.smooth import Evaluation

_DAMPINGS = 1e-12, 1e-7  # of the diagonal: they make a singular system solvable
_POLISHED = 512  # coefficients, up to which a last Newton step costs little
_REPEATED = 2000  # over the coefficients: how many Newton steps may follow each other
_TRIALS = 8  # of a Newton step's length


def descend_blocks(
    model: Quadratic,
    form: BlockForm,
    start: Evaluation,
    accuracy: Accuracy,
    max_epochs: int,
    polish: bool = False,
) -> tuple[Evaluation, int]:
    """The point reached, and the epochs taken. `polish` ends on a Newton step if one is cheap."""
    xs, gradients = model.as_vectors(start.x), model.as_vectors(start.gradient)
    blocks = _Blocks(model.hessian, form)
    # A group spans all tasks. Without groups, each task is a problem of its own.
    tasks = [np.s_[k : k + 1] for k in range(len(xs))] if form.groups is None else [np.s_[:]]
    epochs = max(blocks.descend(xs[own], gradients[own], accuracy, max_epochs) for own in tasks)
    for own in tasks if polish and np.count_nonzero(xs) <= _POLISHED else []:
        blocks.newton_step(xs[own], gradients[own])
    return model.at(model.from_vectors(xs), model.from_vectors(gradients)), epochs


def downhill_minimiser(
    model: Quadratic, form: BlockForm, accuracy: Accuracy, max_epochs: int, polish: bool
) -> Array:
    """For a line search: the objective falls as soon as it leaves the centre towards this point.

    Under MCP or SCAD a minimiser may lie beyond a rise. The weighted Lasso that touches the penalty
    at the centre then takes its place (Zou and Li, 2008, "One-step sparse estimates in nonconcave
    penalized likelihood models").
    """
    start, _, gradient = centre = model.centre
    x = descend_blocks(model, form, centre, accuracy, max_epochs, polish)[0].x
    if not form.taper:
        return x
    weights = _slopes_at(form, form.slopes[:, None], np.abs(start))
    if np.vdot(gradient, x - start) + np.vdot(weights, np.abs(x) - np.abs(start)) < 0:
        return x
    far = np.full(x.size, np.inf)
    lasso = CoordinateForm(weights.ravel(), np.zeros(x.size), -far, far)
    return descend(model, lasso, centre, accuracy, max_epochs)[0].x


def _slopes_at(form: BlockForm, slopes: Array, norms: Array) -> Array:
    return np.maximum(slopes - form.taper * np.maximum(norms - form.knee, 0.0), 0.0)


class _Blocks:
    """The Hessian's rows in blocks. Points have a row for each vector that it applies to."""

    def __init__(self, hessian: Array, form: BlockForm) -> None:
        size, repeats = len(hessian), len(hessian) // len(form.slopes)
        slopes, labels = np.repeat(form.slopes, repeats), np.arange(size)
        if form.groups is not None:  # unpenalised coordinates need not move together
            labels = np.where(slopes > 0, np.repeat(form.groups, repeats), -1 - labels)
        self._order = np.argsort(labels, kind="stable")
        ordered = labels[self._order]
        self._starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        self._hessian, self._form = hessian, form
        self._slopes = slopes[self._order[self._starts[:-1]]]

    def descend(self, x: Array, gradient: Array, accuracy: Accuracy, max_epochs: int) -> int:
        """Updates x and its gradient in place, and counts the epochs."""
        blocks = self._order, self._starts, self._slopes, self._form.knee, self._form.taper
        epochs, patience = 0, 1.0
        while True:
            taken, threshold, done = block_kernels.epochs(
                self._hessian, x, gradient, *blocks, *accuracy, max_epochs - epochs, patience
            )
            epochs, accuracy = epochs + taken, Accuracy(accuracy.objective, threshold)
            if done or epochs >= max_epochs:
                return epochs
            # After a whole step, a sweep or two show whether the support was right.
            # A sweep after a short step would bring back the block that the step has just dropped.
            for _ in range(1 + _REPEATED // x.size):
                if (length := self.newton_step(x, gradient)) in (0, 1):
                    break
            patience = 0.1 if length == 1 else 0.5 if length else max(2 * patience, 1.0)

    def newton_step(self, x: Array, gradient: Array) -> float:
        """On the blocks that are not zero. Returns the share of the step that was taken."""
        form, numbers = self._form, np.repeat(np.arange(len(self._slopes)), np.diff(self._starts))
        norms = np.sqrt(np.bincount(numbers, np.square(x[:, self._order]).sum(axis=0)))
        moving = ((norms > 0) | (self._slopes == 0))[numbers]
        moving &= np.diagonal(self._hessian)[self._order] > 0
        rows, numbers = self._order[moving], numbers[moving]
        if not len(rows):
            return 0.0
        slopes = _slopes_at(form, self._slopes[numbers], norms[numbers])
        radii = np.where(slopes > 0, norms[numbers], 1.0)
        outward = x[:, rows] / radii * (slopes > 0)
        bends = -form.taper * ((radii > form.knee) & (slopes > 0))
        downhill = -(gradient[:, rows] + slopes * outward)
        # Where the taper outweighs the loss's curvature, the penalty's tangent takes its place.
        attempts = [(bends, _DAMPINGS[0])] * bool(bends.any()) + [(0 * bends, d) for d in _DAMPINGS]
        for radial, damping in attempts:
            system = self._system(rows, len(x), damping)
            block_kernels.add_curvature(system, numbers, outward, slopes / radii, radial)
            _, step, failed = dposv(system.T, downhill.ravel(), lower=True, overwrite_a=True)
            if not failed:
                return self._search(x, gradient, rows, numbers, step.reshape(downhill.shape))
        return 0.0

    def _system(self, rows: Array, n_vectors: int, damping: float) -> Array:
        system = np.empty((len(rows), len(rows)))
        copy_submatrix(self._hessian, rows, rows, system)
        np.einsum("ii->i", system)[:] *= 1 + damping
        return system if n_vectors == 1 else np.kron(np.eye(n_vectors), system)

    def _search(self, x: Array, gradient: Array, rows: Array, numbers: Array, step: Array) -> float:
        """Take as much of the step as lowers the objective. A block that turns round stops at 0."""
        old, used = x[:, rows], np.unique(numbers, return_inverse=True)
        slopes, numbers = self._slopes[used[0]], used[1]
        squares = np.bincount(numbers, np.square(old).sum(axis=0))
        inward = np.bincount(numbers, -(old * step).sum(axis=0)) * (slopes > 0)
        ends = np.divide(squares, inward, out=np.full(len(slopes), np.inf), where=inward > 0)
        held, first, length = self._value(slopes, squares), float(ends.min()), 1.0
        for trial in range(_TRIALS):
            new = (old + length * step) * (length < ends)[numbers]
            move, change = np.zeros_like(x), np.zeros_like(x)
            move[:, rows] = new - old
            for own, out in zip(move, change, strict=True):
                add_product(self._hessian, own, out)
            penalty = self._value(slopes, np.bincount(numbers, np.square(new).sum(axis=0)))
            if np.vdot(gradient + change / 2, move) + penalty - held <= 1e-15 * held:
                x[:, rows] = new
                gradient += change
                return length
            shorter = length / 4 if trial < _TRIALS // 2 else min(first, length / 4)
            length = max(shorter, first) if first < length else shorter
        return 0.0

    def _value(self, slopes: Array, squares: Array) -> float:
        knee, taper, norms = self._form.knee, self._form.taper, np.sqrt(squares)
        if taper:
            norms = np.minimum(norms, knee + slopes / taper)
        return float(slopes @ norms - taper / 2 * np.square(np.maximum(norms - knee, 0.0)).sum())
