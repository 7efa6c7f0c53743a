"""A Cholesky factor that follows a support as it changes, at less cost than factoring it anew."""

import numpy as np
from scipy.linalg.lapack import dposv, dpotrf, dtrtrs

from dprox.arrays import Array
from dprox.compiling import njit

_LEAST_DAMPING = 1e-13  # makes a singular system, as of duplicated columns, solvable
_MOST_DAMPING = 0.1
_PANEL = 512  # coordinates added at once, so that there is never a second copy of the factor
_RIDGE_DRIFT = 0.2  # the factor of a slightly different ridge term still gives a good step


class Cholesky:
    """Of `hessian + diag(ridge)` on the `members`: the support, and some that have left it.

    A coordinate that enters extends the factor. One that leaves stays in it, held by a constraint.
    """

    def __init__(self, hessian: Array) -> None:
        self.members = np.empty(0, np.intp)
        self.credit = 0.0  # work that coordinate descent has spent for want of this factor
        self.hessian = hessian
        self._lower = np.empty(hessian.shape, order="F")  # takes memory only as it is filled
        self._damping = _LEAST_DAMPING
        self._ridge = np.empty(0)
        self._held: dict[int, Array] = {}  # by position: its unit vector, solved with the factor

    def cover(self, in_support: Array, ridge: Array) -> bool:
        """Make the support's coordinates members. False if their Hessian is not positive."""
        size, left = len(self.members), len(self.members) - in_support[self.members].sum()
        drifted = (np.abs(ridge[self.members] - self._ridge) > _RIDGE_DRIFT * self._ridge).any()
        if size > 100 and left < 16 + size // 16 and not drifted:
            entering = in_support.copy()
            entering[self.members] = False
            if self._extend(np.flatnonzero(entering), ridge, self._damping):
                return True
        support = np.flatnonzero(in_support)
        for damping in (self._damping, max(self._damping, 1e-7)):
            self.reset()
            panels = (support[start : start + _PANEL] for start in range(0, len(support), _PANEL))
            if all(self._extend(panel, ridge, damping) for panel in panels):
                return True
        self.reset()
        return False

    def stiffen(self) -> None:
        """Damp more. On a support with more columns than rows, many can then leave in one step."""
        self._damping = min(max(10 * self._damping, 1e-3), _MOST_DAMPING)
        self.reset()

    def relax(self) -> None:
        if self._damping > _LEAST_DAMPING:
            self._damping = self._damping / 10 if self._damping > 1e-6 else _LEAST_DAMPING
            self.reset()

    def reset(self) -> None:
        self.members, self._ridge, self._held = self.members[:0], self._ridge[:0], {}

    def forward(self, right: Array) -> Array:
        return dtrtrs(self._lower[:, : len(self.members)], right, lower=True)[0]

    def minimiser(self, forward: Array, held: Array, values: Array) -> Array:
        """Of `d'Hd / 2 - right'd` with `d[held] = values`, given `forward(right)`."""
        if len(held):
            units = self._solved_units(held)
            _, multipliers, failed = dposv(units @ units.T, units @ forward - values)
            forward = forward - multipliers @ units * (not failed)
        direction = dtrtrs(self._lower[:, : len(self.members)], forward, lower=True, trans=1)[0]
        direction[held] = values
        return direction

    def _solved_units(self, held: Array) -> Array:
        if new := [position for position in held.tolist() if position not in self._held]:
            units = np.zeros((len(self.members), len(new)), order="F")
            units[new, np.arange(len(new))] = 1.0
            self._held.update(zip(new, self.forward(units).T, strict=True))
        return np.array([self._held[position] for position in held.tolist()])

    def _extend(self, new: Array, ridge: Array, damping: float) -> bool:
        size, end = len(self.members), len(self.members) + len(new)
        if not len(new):
            return True
        corner = submatrix(self.hessian, new, new).T
        diagonal = np.einsum("ii->i", corner)
        diagonal += ridge[new] + damping * diagonal
        if size:
            border = self.forward(submatrix(self.hessian, new, self.members).T)
            corner -= border.T @ border
        corner, failed = dpotrf(corner, lower=True, overwrite_a=True, clean=False)
        if failed:
            return False
        self._lower[size:end, size:end] = corner
        if size:
            self._lower[size:end, :size] = border.T
            self._extend_held(border, corner)
        self.members, self._ridge = np.append(self.members, new), np.append(self._ridge, ridge[new])
        return True

    def _extend_held(self, border: Array, corner: Array) -> None:
        if self._held:
            units = np.array(list(self._held.values()))
            tails = dtrtrs(corner, -(units @ border).T, lower=True)[0]
            self._held = dict(zip(self._held, np.hstack([units, tails.T]), strict=True))


def submatrix(matrix: Array, rows: Array, columns: Array) -> Array:
    out = np.empty((len(rows), len(columns)))
    copy_submatrix(matrix, rows, columns, out)
    return out


@njit(cache=True, nogil=True)
def copy_submatrix(matrix: Array, rows: Array, columns: Array, out: Array) -> None:
    """Into the top left corner of `out`."""
    for a in range(len(rows)):
        row = matrix[rows[a]]
        for b in range(len(columns)):
            out[a, b] = row[np.uintp(columns[b])]
