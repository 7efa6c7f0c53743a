"""The minimiser of a quadratic model that is given by a factor, under a group penalty.

This is `active_set` for groups. Away from zero a group's norm is smooth, so the moving groups take
Newton steps, with the norm's curvature as more rows of the factor. A group that turns round stops
at zero. Once the steps have converged, the groups that violate optimality enter.
"""

import numpy as np
from scipy.linalg import qr, solve_triangular

from dprox.arrays import Array
from dprox.penalties.base import CoordinateForm
from dprox.solvers.inner.active_set import DAMPING, DEPENDENT
from dprox.solvers.problem.rounding import EPSILON

# Newton steps, as a share of their group's norm. The norm's slope after one errs by its square.
_SAFE, _CONVERGED = 0.05, 1e-6
_STEPS_PER_GROUP, _SPARE_STEPS = 10, 100
_HALVINGS = 60


def minimise_groups(
    groups: Array,
    factor: Array,
    centre: Array,
    gradient: Array,
    noise: Array,
    form: CoordinateForm,
    start: Array,
) -> tuple[Array, Array]:
    """As `active_set.minimise`. Each entry has its group's number, and in `form.l1` its weight."""
    model = _GroupModel(groups, factor, centre, gradient, form, start)
    norms = np.maximum(np.linalg.norm(factor, axis=0), noise)
    model.hold_dependent(norms)
    for _ in range(_SPARE_STEPS + _STEPS_PER_GROUP * len(model.weights)):
        direction = model.newton_direction(DAMPING * norms)
        radii = np.where(model.weights > 0, model.norms(model.x), 0.0)
        size = (model.norms(direction) / np.where(radii > 0, radii, np.inf)).max()
        if size <= _SAFE:
            model.move(direction)
        elif not model.search(direction):
            break
        if size <= _CONVERGED:
            errors = noise + 4 * EPSILON * norms * np.linalg.norm(model.residual)
            if not model.admit_violators(errors):
                return model.step, model.balanced_slopes()
    return model.step, model.slopes()


class _GroupModel:
    """At the point x, which is `centre + step` but for rounding."""

    def __init__(
        self,
        groups: Array,
        factor: Array,
        centre: Array,
        gradient: Array,
        form: CoordinateForm,
        start: Array,
    ) -> None:
        self._groups = np.unique(groups, return_inverse=True)[1]
        self._factor, self._centre, self._gradient = factor, centre, gradient
        self._live, self._l1 = form.lower < form.upper, form.l1
        self.weights = np.zeros(self._groups.max() + 1)
        self.weights[self._groups] = form.l1
        self.x, self.step = start.copy(), start - centre
        self.residual = factor @ self.step
        self._free = self._live & (form.l1 == 0)  # the unpenalised entries that take steps

    def hold_dependent(self, norms: Array) -> None:
        """Keep still each unpenalised entry whose column is a combination of those before it.

        All levels of a category have one. Nothing would limit a step that follows rounding there.
        If the dependence may not be exact, `precise` allows for what that could hide.
        """
        free = np.flatnonzero(self._free)
        damped = np.vstack([self._factor[:, free], np.diag(DAMPING * norms[free])])
        pivots = np.abs(np.diagonal(np.linalg.qr(damped, mode="r")))
        self._free[free] = pivots > DEPENDENT * norms[free]

    def norms(self, vector: Array) -> Array:
        return np.sqrt(np.bincount(self._groups, np.square(vector)))

    def slopes(self) -> Array:
        return (self._gradient + self.residual @ self._factor) * self._live

    def balanced_slopes(self) -> Array:
        """The nearest slopes at which x would be optimal."""
        slopes, radii = self.slopes(), self.norms(self.x)[self._groups]
        lengths = np.where(radii > 0, radii, np.maximum(self.norms(slopes)[self._groups], self._l1))
        return self._l1 * np.where(radii > 0, -self.x, slopes) / np.where(lengths > 0, lengths, 1)

    def move(self, change: Array) -> None:
        self.x += change
        self.step = np.where(self.x == 0, -self._centre, self.step + change)
        self.residual = self._factor @ self.step

    def newton_direction(self, damping: Array) -> Array:
        """On the groups that are not zero, and the unpenalised entries."""
        radii, direction = self.norms(self.x)[self._groups], np.zeros(len(self.x))
        moving = np.flatnonzero(self._free | (self._live & (radii > 0) & (self._l1 > 0)))
        if not len(moving):
            return direction
        groups, l1 = self._groups[moving], self._l1[moving]
        radii = np.where(l1 > 0, radii[moving], np.inf)
        outward = self.x[moving] / radii
        across = np.eye(len(moving)) - np.outer(outward, outward) * (groups[:, None] == groups)
        rows = self._factor[:, moving], across * np.sqrt(l1 / radii), np.diag(damping[moving])
        q, r = qr(np.vstack(rows), mode="economic", check_finite=False)
        slope = self._gradient[moving] + l1 * outward
        rotated = solve_triangular(r, slope, trans="T", check_finite=False)
        rotated += self.residual @ q[: len(self.residual)]
        direction[moving] = -solve_triangular(r, rotated, check_finite=False)
        return direction

    def search(self, direction: Array) -> bool:
        """Take as much of the step as lowers the objective. False if none does."""
        radii = self.norms(self.x)
        inward = np.bincount(self._groups, -self.x * direction) * (self.weights > 0)
        turns = np.divide(radii**2, inward, out=np.full(len(radii), np.inf), where=inward > 0)
        for length in (1.0, *(min(turns.min(), 0.5) * 0.5 ** np.arange(_HALVINGS))):
            change = np.where((length < turns)[self._groups], length * direction, -self.x)
            image = self._factor @ change
            rise = self._gradient @ change + (self.residual + image / 2) @ image
            if rise + self.weights @ (self.norms(self.x + change) - radii) < 0:
                self.move(change)
                return True
        return False

    def admit_violators(self, errors: Array) -> bool:
        """Move each one down its gradient, in turn. Violations within `errors` count as none."""

        def violations() -> Array:
            certain = np.maximum(np.abs(self.slopes()) - errors, 0.0)
            at_zero = (self.norms(self.x) == 0) & (self.weights > 0)
            return np.flatnonzero(at_zero & (self.norms(certain) > self.weights))

        violators = violations()
        for group in violators:
            if group in violations():
                down = -self.slopes() * (self._groups == group)
                length, image = np.linalg.norm(down), self._factor @ down
                self.move(down * (length * (length - self.weights[group]) / (image @ image)))
        return bool(len(violators))
