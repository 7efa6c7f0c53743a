"""The Newton model of a ridge fit on wide data, solved exactly by one equation for each row.

With penalties D on columns Z, and the rows' curvature R R', Woodbury's identity turns the Hessian
`D + Z' R R' Z` into `I + R' K R`. The kernel `K = Z D^-1 Z'` serves every alpha and Newton step.

Hastie and Tibshirani (2004), "Efficient quadratic regularization for expression arrays".
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from dprox.arrays import Array
from dprox.penalties.base import CoordinateForm, Penalty
from dprox.solvers.inner.column_loss import ColumnLoss, RowLosses
from dprox.solvers.inner.column_unpenalised import ZERO_EIGENVALUE
from dprox.solvers.problem.task import Objective, is_ridge
from dprox.tiles.quadratic_model import RowCurvature

_WORST_CONDITION = 1e12  # beyond which a step would have few correct digits
_STRIP = 512  # columns that are written out at a time


def kernel_applies(objective: Objective, shape: tuple[int, int], room: int) -> bool:
    """Whether this is a ridge fit on wide data, whose system fits in so many float64 values."""
    n_rows, n_columns = shape
    side = n_rows * (objective.width if objective.loss.coupled else 1)
    fits = 2 * n_rows**2 + 2 * side**2 + _STRIP * n_rows <= room
    wide = objective.loss.rowwise and n_rows < n_columns
    return wide and fits and is_ridge(objective) and _columns_suit(objective.penalty, shape)


def _columns_suit(penalty: Penalty, shape: tuple[int, int]) -> bool:
    """Whether each column is excluded or has no bounds, and only a few are unpenalised."""
    form = penalty.coordinate_form(shape[1])
    assert form is not None
    moves = form.lower < form.upper
    suits = np.where(moves, np.isinf(form.lower) & np.isinf(form.upper), form.lower == 0)
    n_free = np.count_nonzero(moves & (form.l2 == 0))
    return bool(suits.all() and n_free <= shape[0] // 4 and form.l2[moves].any())


class _System(NamedTuple):
    """For margins that the loss couples. Its equations go row by row, and then margin by margin."""

    root: Array  # rows x margins x margins: R
    factor: Array  # of I + R' K R
    free: Array  # R' times the free columns
    solved_free: Array  # the system's solutions for those
    inverse: Array  # of the free columns' Hessian, once the others have followed them


@dataclass(frozen=True)
class RowKernel:
    """Of one fold. Its vectors have an entry for each column and the intercept."""

    matrix: Array  # K, at alpha 1
    inverse_l2: Array  # likewise; zero for a column that is free, excluded or constant
    free: Array  # the numbers of the unpenalised columns, and of the intercept
    free_values: Array

    @classmethod
    def of(cls, loss: ColumnLoss, form: CoordinateForm) -> "RowKernel":
        """`form` is the penalty at alpha 1."""
        moves = (form.lower < form.upper) & np.append(loss.whole.factor > 0, True)
        penalised = np.flatnonzero(moves & (form.l2 > 0))
        free = np.flatnonzero(moves & (form.l2 == 0))
        inverse_l2 = np.zeros(len(moves))
        inverse_l2[penalised] = 1 / form.l2[penalised]
        matrix, strip = np.zeros((loss.n_rows, loss.n_rows)), np.empty((_STRIP, loss.n_rows))
        for first in range(0, len(penalised), _STRIP):
            columns = penalised[first : first + _STRIP]
            values = loss.written_out(columns, strip[: len(columns)])
            values *= np.sqrt(inverse_l2[columns, None])
            matrix += values.T @ values
        values = loss.written_out(free, np.empty((len(free), loss.n_rows)))
        return cls(matrix, inverse_l2, free, values)

    @property
    def size(self) -> int:
        """In float64 values."""
        return self.matrix.size + self.inverse_l2.size + self.free_values.size

    def step(
        self, loss: ColumnLoss, rows: RowLosses, damping: float, l2: Array, slope: Array
    ) -> Array | None:
        """The Newton step, or None if rounding would spoil it. `slope` includes the penalty's."""
        alpha = float(np.max(l2 * self.inverse_l2))
        if not alpha > 0:
            return None
        curvature = loss.curvature(rows, damping, np.float64)
        step = -slope * (self.inverse_l2 / alpha)  # as if the loss had no curvature
        margins, system = loss.margins(loss.whole, step), None
        change = np.empty_like(margins)  # in the rows' derivatives
        size = len(slope) if len(curvature.coupling) else 1
        for first in range(0, len(slope), size):
            own = np.s_[first : first + size]
            if system is None or not loss.quadratic:
                system = self._system(_root(curvature, own), alpha)
            if system is None:
                return None
            change[own], step[own, self.free] = _solve(system, margins[own], slope[own, self.free])
        reaction = rows._replace(derivative=change, totals=change.sum(axis=1))
        return step - loss.gradient(loss.whole, reaction) * (self.inverse_l2 / alpha)

    def _system(self, root: Array, alpha: float) -> _System | None:
        n_rows, size, _ = root.shape
        flat = root.transpose(0, 2, 1).reshape(-1, size)
        matrix = np.dot(flat / alpha, flat.T)
        matrix.reshape(n_rows, size, n_rows, size)[:] *= self.matrix[:, None, :, None]
        if not matrix.trace() < _WORST_CONDITION:
            return None
        np.einsum("ii->i", matrix)[:] += 1
        factor, failed = dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
        if failed:
            return None
        free = np.einsum("ika,ji->iakj", root, self.free_values).reshape(len(flat), -1)
        solved, _ = dpotrs(factor, free, lower=True)
        return _System(root, factor, free, solved, _pseudo_inverse(free.T @ solved))


def _solve(system: _System, margins: Array, free_slope: Array) -> tuple[Array, Array]:
    """What the step adds to the rows' derivatives, and to the free coefficients."""
    right = np.einsum("ika,ki->ia", system.root, margins).ravel()
    solved, _ = dpotrs(system.factor, right, lower=True)
    move = -system.inverse @ (free_slope.ravel() + solved @ system.free)
    solved = (solved + system.solved_free @ move).reshape(len(system.root), -1)
    return np.einsum("ika,ia->ki", system.root, solved), move.reshape(free_slope.shape)


def _root(curvature: RowCurvature, margins: slice) -> Array:
    """For each row, R such that R R' is its curvature in these margins."""
    if not len(curvature.coupling):
        return np.sqrt(curvature.weight[margins]).T[:, :, None]
    hessians = -np.einsum("ki,li->ikl", curvature.coupling, curvature.coupling)
    np.einsum("ikk->ki", hessians)[:] = curvature.weight
    sizes, axes = np.linalg.eigh(hessians)
    return axes * np.sqrt(np.maximum(sizes, 0))[:, None]


def _pseudo_inverse(hessian: Array) -> Array:
    """Free columns may depend on each other, as a full set of indicators and the intercept do."""
    diagonal = hessian.diagonal()
    scale = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
    scales = np.outer(scale, scale)
    if len(hessian) == 1:
        return scales
    return scales * np.linalg.pinv(scales * hessian, ZERO_EIGENVALUE, hermitian=True)
