"""The exact finish for a loss with a kink: only the rows near their kinks are still in doubt.

Any slopes between the kink's own give a plane below the loss. The far rows keep the slopes that a
smoothed loss gave them. The driver fetches the near rows and solves for theirs, and for x, exactly.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isqrt
from typing import Any, Protocol

import numpy as np

from dprox.arrays import Array
from dprox.losses.base import Loss
from dprox.losses.clipped import ClippedTargets
from dprox.losses.kinked import Kinked
from dprox.penalties.base import Penalty
from dprox.solvers.kinked.kink_program import Fetched, KinkProgram
from dprox.solvers.loop import State, above
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import SMALLEST_TOL, Problem
from dprox.solvers.problem.scores import count_outside, grow
from dprox.solvers.smooth import Evaluation

_FEWEST_ROWS = 2048
_FEWEST_WARM_ROWS = 256
_ROWS_PER_COLUMN = 5  # in use; about one of them ends on its kink
_FEWEST_COLUMNS = 64
_SAFE_MOVE = 0.5  # a quarter of the farthest fetched distance, if the distances are spread evenly
_LIKELY = 0.6  # the KKT score from which a column is worth its place in a program
_VECTORS = 8  # as long as the data, which the driver holds meanwhile
_FARTHEST = (
    1e4  # times a fold's margin scale: rows beyond spoil the rounding, so they are tried last
)
_ROUGH = 1e-2  # how far a program is solved that is known to lack many columns
_EXACT = 1e-4  # of the tolerance: then the coefficients that should be zero can be told
_SMALL_STEP = 1e9  # multiply-adds, which a step of the program may always take
_STEP_PER_ENTRY = 3000  # or so many for each entry in the data: more, and streaming is quicker


class RowAccess(Protocol):
    """A design whose rows the driver can look at."""

    @property
    def design(self) -> Design: ...

    @property
    def row_entries(self) -> float:
        """How many a row stores, on average."""

    def margins(self, point: Points) -> Array: ...

    def take(self, rows: Array) -> Any:
        """These rows, which are sorted, as a dense or sparse float64 matrix."""


@dataclass
class Iterations:
    """The iterations that a goal may still take."""

    left: int


class NearRows:
    """For one fold."""

    def __init__(self, access: RowAccess, problem: Problem, fold: int) -> None:
        self._access, self._problem, self._number = access, problem, fold
        self._fold, self._limits = problem.folds[fold], access.design.limits
        vectors = access.design.vectors
        weights = vectors["weight"] * access.design.shares[fold][vectors["part"]]
        self._rows = np.flatnonzero(weights)  # all other vectors are of these rows alone
        self._weights, self._target = weights[self._rows], vectors["target"][self._rows]
        loss, centre = _unclipped(problem.loss)
        assert isinstance(loss, Kinked)
        self._kink = np.broadcast_arrays(*loss.kink(self._target[:, 0] - centre))
        self._last_gradient: Array | None = None
        self._residual_size = 0.0  # the median distance of a row from its kink
        self._outgrown = False  # once a program has needed too many columns, later ones will

    @staticmethod
    def suit(design: Design, problem: Problem, fold: int) -> bool:
        return (
            isinstance(_unclipped(problem.loss)[0], Kinked)
            and problem.width == 1
            and problem.penalty.coordinate_form(problem.n_columns) is not None
            and problem.folds[fold].null_objective > problem.folds[fold].gap_floor
            and _VECTORS * design.shape[0] <= design.limits.hessian_entries
        )

    def safe_move(self, penalty: Penalty, x: Array) -> float:
        """How far the margins may typically move from x before rows that are not fetched cross."""
        share = self._count(penalty, x) / len(self._rows)
        return np.inf if share == 1 else _SAFE_MOVE * share * self._residual_size

    def states(
        self,
        penalty: Penalty,
        plane: Evaluation,
        width: float,
        budget: Iterations,
        move: float = np.inf,
    ) -> Iterator[State]:
        """From the plane of the loss smoothed to this width; none if too many rows are in doubt.

        If the margins are expected to `move` little, fewer rows are tried first.
        """
        if not (count := self._count(penalty, plane.x)):
            return
        first = count
        if move < self.safe_move(penalty, plane.x) and self._residual_size:
            crossing = len(self._rows) * move / (_SAFE_MOVE * self._residual_size)
            used = _ROWS_PER_COLUMN * int(np.count_nonzero(plane.x))
            first = int(min(max(2 * crossing, 2 * used, _FEWEST_WARM_ROWS), count))
        kinks, left, right = self._kink
        past = self._margins(plane.x) - kinks
        self._residual_size = float(np.median(np.abs(past)))
        slopes = np.clip(past / width, left, right)
        rounded = int(np.count_nonzero((left < slopes) & (slopes < right)))
        if count < min(2 * rounded, len(past)):
            return
        nearest = np.sort(np.argpartition(np.abs(past), count - 1)[:count])
        near = np.sort(np.argpartition(np.abs(past), first - 1)[:first])
        near = near[np.abs(past[near]) < _FARTHEST * self._fold.margin_scale]
        while len(near) and budget.left > 0:
            vectors = (values[near] for values in (self._weights, left, right, past, slopes))
            fetched = Fetched(self._access.take(self._rows[near]), *vectors)
            program = KinkProgram(self._fold, penalty, plane, fetched)
            if not self._solve(program, budget):
                return
            margins = self._margins(program.x)
            value = self._weights @ self._problem.loss.value(self._target, margins[:, None])
            yield above(program.plane, Evaluation(program.x, value.item(), plane.gradient))
            crossed = np.flatnonzero(slopes != np.where(margins > kinks, right, left))
            before, near = len(near), np.unique(np.concatenate([near, nearest, crossed]))
            if not before < len(near) <= 1.25 * count:
                return

    def _solve(self, program: KinkProgram, budget: Iterations) -> bool:
        """On a set of columns that grows until it suffices. False if it grows too large."""
        penalty, n_columns = program.penalty, self._problem.n_columns
        in_use = np.union1d(np.flatnonzero(program.x[:-1]), penalty.free(n_columns + 1)[:-1])
        # With all rows in doubt, the plane says less than the one that the last alpha ended on.
        last = self._last_gradient if len(program.fetched.past) == len(self._rows) else None
        scores = penalty.entry_strength(-(program.plane.gradient if last is None else last))
        columns, rough = np.arange(n_columns) if scores is None else in_use, False
        while True:
            if scores is not None:
                missing = count_outside(scores, 1, columns)
                was_rough, rough = rough, missing > max(len(columns) // 5, _FEWEST_COLUMNS)
                if was_rough and not rough:
                    columns = np.union1d(in_use, columns[scores[columns] > _LIKELY])
                least, most = _FEWEST_COLUMNS - len(columns), 2 * len(columns) + _FEWEST_COLUMNS
                most = max(most, self._limits.first_set)
                columns = grow(columns, scores, _LIKELY, least, most, penalty)
            self._outgrown = not self._affords(len(program.fetched.past), len(columns))
            if self._outgrown:
                return False
            tol = _ROUGH if rough else max(_EXACT * self._problem.tol, SMALLEST_TOL)
            budget.left -= program.solve(columns, tol, budget.left)
            self._last_gradient = program.plane.gradient
            scores = penalty.entry_strength(-program.plane.gradient)
            complete = scores is None or not (rough or count_outside(scores, 1, columns))
            if complete or budget.left <= 0:
                return True

    def _count(self, penalty: Penalty, x: Array) -> int:
        """The rows to fetch, or none if too few would fit."""
        if self._outgrown:
            return 0
        n_rows = len(self._rows)
        used = len(x) if penalty.entry_strength(x) is None else int(np.count_nonzero(x))
        least = min(max(_ROWS_PER_COLUMN * used, _FEWEST_ROWS), n_rows)
        counts = min(max(isqrt(n_rows * used), least), n_rows), least
        return next((count for count in counts if self._affords(count, used)), 0)

    def _affords(self, n_rows: int, n_columns: int) -> bool:
        entries = self._access.row_entries
        fits = n_rows * (2 * n_columns + entries) <= self._limits.hessian_entries
        step = n_rows * n_columns * min(n_rows, n_columns)
        return fits and step <= max(_SMALL_STEP, _STEP_PER_ENTRY * len(self._rows) * entries)

    def _margins(self, x: Array) -> Array:
        return self._access.margins(self._fold.standardization.decode(x[None], self._number))[
            self._rows
        ]


def _unclipped(loss: Loss) -> tuple[Loss, Array | float]:
    return (loss.base, loss.centre) if isinstance(loss, ClippedTargets) else (loss, 0.0)
