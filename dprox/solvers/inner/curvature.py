"""The Hessian that Newton steps use: on the columns in play, and renewed only when that pays."""

from itertools import product
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.solvers.inner.cholesky import Cholesky
from dprox.solvers.inner.quadratic import add_product
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.requests import Hessian
from dprox.solvers.smooth import Evaluation

USUAL_STEPS = 3  # that a solve takes with a good Hessian
_ROWS_PER_COLUMN = 32  # that estimate a Hessian well
_FEW_COLUMNS = 64
_FAR = 0.02  # of a fold's margin scale: after the margins move this far, the curvature has changed
# The share of its diagonal that is added to a Hessian, to outweigh the rounding of its products.
_SINGLE_DAMPING, _DOUBLE_DAMPING = 1e-6, 1e-12


class Curvature:
    """For one fold. `factor` holds the Hessian on `columns` and the intercept, if there is one."""

    def __init__(self, design: Design, problem: Problem, fold: int) -> None:
        self.factor: Cholesky | None = None
        n_columns, limits = design.shape[1], design.limits
        all_at_once = n_columns <= _FEW_COLUMNS or (
            n_columns <= min(1.5 * limits.first_set, limits.gram_columns())
            and not limits.cheap_passes
        )
        self.columns = np.arange(n_columns if all_at_once else 0)
        self.damping = 0.0  # for steps that ran into rows with no curvature where they began
        self.wasted = 0  # steps that a newer Hessian might have saved
        self.thoroughness = 1  # raised when a sample of the rows keeps proving too small
        self._double = False  # whether steps have met curvature that float32 cannot resolve
        self._design = design
        self._problem = problem
        self._number = fold
        self._fold = problem.folds[fold]
        self._far = _FAR * self._fold.margin_scale * (1 if design.limits.cheap_passes else 0.1)

    @property
    def rows(self) -> Array:
        return np.append(self.columns, -1)

    def serves(self, needed: Array) -> bool:
        """Renew once the steps wasted have cost as much as a renewal does."""
        if self.factor is None or self.wasted >= 1 + self._cost(self.columns):
            return False
        return bool(np.isin(needed, self.columns, kind="table").all())

    def accepts(self, request: Hessian) -> bool:
        """Whether a Hessian that was asked for earlier is still precise enough."""
        return request.double == self._double

    def request(self, x: Array, columns: Array) -> Hessian:
        model = self._fold.standardization.decode(x[None], self._number)
        return Hessian(self._problem.loss, model, columns, self._stride(columns), self._double)

    def anticipate(self, x: Array, move: Array | None) -> Hessian | None:
        """A cheap Hessian for the pass that evaluates x, if a new one will be wanted."""
        size = len(self.columns) + 1
        unknown = self.factor is None and size < len(x)
        too_large = size * self._problem.width > self._design.limits.gram_columns()
        if unknown or too_large or self._cost(self.columns) > 2 * USUAL_STEPS:
            return None
        if self.factor is not None:
            deviations = np.append(self._fold.standardization.variance, 1.0)[:, None]
            far = move is not None and np.vdot(deviations * move, move) > self._far**2
            if self._problem.loss.quadratic or not far:
                return None
        return self.request(x, self.columns)

    def learn(self, before: Evaluation, after: Evaluation) -> None:
        """The BFGS update, which makes the Hessian right along the step just taken.

        Along the difference of near-duplicate columns, the damping is all the curvature that a
        float32 Hessian has, and steps would crawl. The first such step asks for float64.
        """
        if self.factor is None:
            return
        move = (after.x - before.x)[self.rows].ravel()
        seen = (after.gradient - before.gradient)[self.rows].ravel()
        expected = np.zeros(len(move))
        add_product(self.factor.hessian, move, expected)
        curvature, expected_curvature = move @ seen, move @ expected
        damped = _SINGLE_DAMPING * (np.diagonal(self.factor.hessian) @ np.square(move))
        if not self._double and damped > expected_curvature / 10:
            self._double, self.factor = True, None
        elif 0.05 * expected_curvature < curvature < 20 * expected_curvature:
            _exchange(
                self.factor.hessian,
                seen / np.sqrt(curvature),
                expected / np.sqrt(expected_curvature),
            )

    def _full_cost(self, columns: Array) -> float:
        """Of a Hessian from every row, in evaluations of the loss."""
        limits, (n_rows, n_columns) = self._design.limits, self._design.shape
        size = (len(columns) + 1) * self._problem.width
        in_a_row = limits.density * size
        evaluation = (35 if limits.cheap_passes else 150) * (limits.density * n_columns + 16)
        return (in_a_row * (in_a_row + 80) + 400 * size**2 / n_rows) / evaluation

    def _cost(self, columns: Array) -> float:
        return self._full_cost(columns) / self._stride(columns)

    def _stride(self, columns: Array) -> int:
        """Rows are left out only to bring the cost down to that of a step."""
        if self._design.limits.density < 0.5:  # a sample would miss the rare columns
            return 1
        fewest = 8192 if self._design.limits.cheap_passes else 32768
        enough = self._design.shape[0] // max(_ROWS_PER_COLUMN * len(columns), fewest)
        return max(min(enough, int(self._full_cost(columns) + 1)) // self.thoroughness, 1)

    def install(self, request: Hessian, raw: Any) -> None:
        """Put the answer to a request in use."""
        columns, sampled = request.columns, request.stride > 1
        width, size = self._problem.width, len(columns) + 1
        standard = self._fold.standardization.restrict(columns)
        shift = self._design.shift[columns] if len(columns) else np.empty(0)
        hessian = np.empty((size, width, size, width))
        for c, d in product(range(width), repeat=2):
            standard.products(raw[c, d][None], np.ones(1), shift, hessian[:, c, :, d])
        self.factor = Cholesky(hessian.reshape(size * width, -1))
        self.columns, self.wasted = columns, 0
        live = np.append(standard.variance > 0, standard.intercept_varies)
        typical = np.repeat(live / self._fold.scaling[self.rows], width)
        diagonal = np.einsum("ii->i", self.factor.hessian)
        damping = self.damping + (_DOUBLE_DAMPING if request.double else _SINGLE_DAMPING)
        # A sample can miss a rare column, and a loss can be flat where the margins are now.
        diagonal[:] = np.maximum(diagonal * (1 + damping), (0.02 if sampled else 1e-9) * typical)


@njit(cache=True, nogil=True)
def _exchange(matrix: Array, gained: Array, lost: Array) -> None:
    """Add one vector's outer product and take away another's."""
    for i in range(len(matrix)):
        row, up, down = matrix[i], gained[i], lost[i]
        for j in range(len(row)):
            row[j] += up * gained[j] - down * lost[j]
