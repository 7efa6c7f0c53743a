"""The exact finish for a loss with a kink: only the rows near their kinks are still in doubt.

Any slopes between the kink's own give a plane below the loss. The far rows keep the slopes that a
smoothed loss gave them. The driver fetches the near rows and solves for theirs, and for x, exactly.
Along a path the plane is kept: only the rows that change sides are fetched to bring it up to date.

Tied targets, or a hinge's larger class, can put thousands of rows exactly on their kinks. Any slope
is right for those, so most keep theirs, and a random few are enough to turn the plane.
"""

from collections.abc import Callable, Generator
from functools import partial
from math import isqrt
from typing import Any, NamedTuple, Protocol

import numpy as np

from dprox.arrays import Array
from dprox.losses.base import Loss
from dprox.losses.clipped import ClippedTargets
from dprox.losses.kinked import Kinked
from dprox.penalties.base import Penalty
from dprox.solvers.kinked.kink_program import Fetched, KinkProgram, tilted
from dprox.solvers.kinked.search import Search
from dprox.solvers.loop import State
from dprox.solvers.outcome import Status
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Goal
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import SMALLEST_TOL, Problem
from dprox.solvers.problem.scores import count_outside, grow
from dprox.solvers.smooth import Evaluation

_FEWEST_ROWS = 2048
_FEWEST_WARM_ROWS = 256
_ROWS_PER_COLUMN = 5  # in use; about one of them ends on its kink
_FEWEST_COLUMNS = 64
_MISSES = 3  # times the last start's error in the margins: rows so near their kinks may cross
_WARM_SHARE = 8  # a program on one row in so many still costs less than smoothing
_TIES_PER_TURN = 4  # a program takes one in so many of the rows on their kinks
_GROWTH = 3  # of the rows, after a program that had too few
_FORGETTING = 0.7  # the share of those rows that is still taken a goal later
_LIKELY = 0.6  # the KKT score from which a column is worth its place in a program
_VECTORS = 8  # as long as the data, which the driver holds meanwhile
_TIED = 1e-4  # times a fold's margin scale: rows within count as on their kinks
_FARTHEST = 1e4  # times that scale: rows beyond spoil the rounding, so they are tried last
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

    def margins(self, points: Points) -> Array:
        """Points x rows, from one pass."""

    def take(self, rows: Array) -> Any:
        """These rows, which are sorted, as a dense or sparse float64 matrix."""


class Minorant(NamedTuple):
    """A plane below the loss, and the rows' lines that it is the sum of."""

    plane: Evaluation
    past: Array  # each margin's distance past its kink, at the plane's point
    slopes: Array


Question = Points | Array  # a point whose margins are wanted, or some rows
Finishing = Generator[Question, Any, bool]  # whether the rows could be fetched and solved for


def reply(access: RowAccess, questions: list[Question]) -> list[Any]:
    """Each point's margins, from one pass. Rows come as a function that returns them."""
    points = [question for question in questions if isinstance(question, Points)]
    margins = iter(np.atleast_2d(access.margins(Points.joined(*points))) if points else ())
    wanted = [question for question in questions if not isinstance(question, Points)]
    take = access.take
    if len(wanted) > 1:
        union = np.unique(np.concatenate(wanted))
        if 2 * len(union) * access.row_entries <= access.design.limits.hessian_entries:
            take = partial(_subset, access.take(union), union)
    return [next(margins) if isinstance(q, Points) else partial(take, q) for q in questions]


def _subset(tile: Any, held: Array, rows: Array) -> Any:
    return tile[np.searchsorted(held, rows)]


class NearRows:
    """For one fold. Its generators are for `lockstep`, and `reply` answers them."""

    def __init__(self, access: RowAccess, problem: Problem, fold: int) -> None:
        self.access, self._problem, self._number = access, problem, fold
        self._fold, self._limits = problem.folds[fold], access.design.limits
        self._vectors = vectors = access.design.vectors
        weights = vectors["weight"] * access.design.shares[fold][vectors["part"]]
        self._rows = np.flatnonzero(weights)  # all other vectors are of these rows alone
        self._weights = weights[self._rows]
        loss, centre = _unclipped(problem.loss)
        assert isinstance(loss, Kinked)
        self._kink = np.broadcast_arrays(*loss.kink(vectors["target"][self._rows, 0] - centre))
        self._solved: Minorant | None = None  # that proved the last goal
        self._smoothed: tuple[Evaluation, float] | None = None  # or the plane and width that did
        self._density: tuple[Goal | None, float] = None, 0.0  # of rounded rows, over the width
        self._fewest = _FEWEST_WARM_ROWS  # for the next program; raised by one that had too few
        self._random = np.random.default_rng(fold)
        self._stride: tuple[Array, Array] | None = None  # of x and the margins, on the way there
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

    def takes_all(self, penalty: Penalty, x: Array) -> bool:
        return self._count(penalty, x) == len(self._rows)

    @property
    def has_plane(self) -> bool:
        """Whether an earlier goal has left one for `after_last`."""
        return bool(self._solved or self._smoothed)

    def keep(self, plane: Evaluation, width: float) -> None:
        """The plane of a smoothed loss, which proved a goal without any finish."""
        self._solved, self._stride, self._smoothed = None, None, (plane, width)

    def after_smoothing(self, search: Search, plane: Evaluation, width: float) -> Finishing:
        """From the plane of the loss smoothed to this width, unless too many rows are in doubt."""
        if not (count := self._count(search.penalty, plane.x)):
            return False
        goal, density = self._density
        if goal == search.goal and count < min(1.5 * density * width, len(self._rows)):
            return False  # without a pass: the rounded rows become fewer no faster than the width
        known, (_, left, right) = (yield from self._minorant(plane, width)), self._kink
        rounded = int(np.count_nonzero((left < known.slopes) & (known.slopes < right)))
        self._density = search.goal, rounded / width
        if count < min(2 * rounded, len(self._rows)):
            return False
        nearest = partial(_nearest, np.abs(known.past))
        given = known, plane.x, known.slopes, nearest, count, count
        return (yield from self._finish(search, *given))

    def after_last(self, search: Search, x: Array, miss: float) -> Finishing:
        """From the last goal's plane, for a start whose margins are off by about `miss`."""
        if not (count := self._count(search.penalty, x)):
            return False
        if self._smoothed:
            known = yield from self._minorant(*self._smoothed)
            expected = (yield self._model(x))[self._rows] - self._kink[0]
        else:
            assert self._solved
            known, expected = self._solved, self._solved.past
        if self._stride is not None and (square := np.vdot(self._stride[0], self._stride[0])):
            length = np.vdot(x - known.plane.x, self._stride[0]) / square
            expected = expected + length * self._stride[1]
        distances, used = np.abs(expected), int(np.count_nonzero(x))
        tied = distances <= _TIED * self._fold.margin_scale
        crossing = int(np.count_nonzero(distances[~tied] <= _MISSES * miss))
        most = max(count, len(self._rows) // _WARM_SHARE)
        most = most if self._affords(most, used) else count
        if crossing > _MISSES * most:
            return False
        ties = self._random.permutation(np.flatnonzero(tied))
        fewest = max(_ROWS_PER_COLUMN * used, self._fewest, len(ties) // _TIES_PER_TURN)
        self._fewest = max(int(_FORGETTING * self._fewest), _FEWEST_WARM_ROWS)
        distances[tied] = np.inf
        nearest = partial(_ties_and_nearest, ties, distances)
        sides = np.where(tied, known.slopes, self._sides(expected))
        given = known, x, sides, nearest, min(max(crossing, fewest), most), most
        return (yield from self._finish(search, *given))

    def _minorant(self, plane: Evaluation, width: float) -> Generator[Question, Any, Minorant]:
        kinks, left, right = self._kink
        past = (yield self._model(plane.x))[self._rows] - kinks
        return Minorant(plane, past, np.clip(past / width, left, right))

    def _sides(self, past: Array) -> Array:
        return np.where(past > 0, self._kink[2], self._kink[1])

    def _finish(
        self,
        search: Search,
        known: Minorant,
        start: Array,
        sides: Array,
        nearest: Callable[[int], Array],
        count: int,
        most: int,
    ) -> Finishing:
        """On the `count` nearest rows, and then on up to `most`. The others have slopes `sides`."""
        near, solved, scale = nearest(count), False, self._fold.margin_scale
        near = near[np.abs(known.past[near]) < _FARTHEST * scale]
        # A program with too few rows may have no minimum, and then ends far above any start.
        ceiling = (
            known.plane.value + search.penalty.value(known.plane.x) + self._fold.null_objective
        )
        while len(near) and not search.status and search.iterations_left > 0:
            found = yield from self._optimum(search, known, start, near, sides)
            if not found:
                break
            (x, plane, slopes), solved = found, True
            margins = yield self._model(x)
            value, part_losses = self._losses(margins)
            past = margins[self._rows] - self._kink[0]
            # Taken row by row, the plane's height is free of the rounding of its earlier turns.
            slacks = (self._sides(past) - slopes) * past
            slack = float(self._weights @ slacks)
            if value + search.penalty.value(x) <= ceiling:
                search.offer(State(Evaluation(x, value, plane.gradient), slack=slack), part_losses)
            if search.status is Status.CONVERGED:
                if last := self._solved:
                    self._stride = x - last.plane.x, past - last.past
                self._solved = Minorant(Evaluation(x, value - slack, plane.gradient), past, slopes)
                self._smoothed = None
                break
            before, count = len(near), min(_GROWTH * count, most)
            near, self._fewest = np.union1d(near, nearest(count)), count
            crossed = np.union1d(near, np.flatnonzero(slacks > self._problem.tol * scale / 100))
            near = crossed if len(crossed) <= 1.25 * count else near
            if len(near) == before:
                break
        return solved

    def _optimum(
        self,
        search: Search,
        known: Minorant,
        start: Array,
        near: Array,
        sides: Array,
    ) -> Generator[Question, Any, tuple[Array, Evaluation, Array] | None]:
        """x, its plane and the slopes, if the rows that are not `near` have the slopes `sides`."""
        wanted = sides != known.slopes
        wanted[near] = True
        rows = np.flatnonzero(wanted)
        if len(rows) * self.access.row_entries > self._limits.hessian_entries:
            return None
        vectors = self._weights, *self._kink[1:], known.past, sides
        fetched = Fetched((yield self._rows[rows])(), *(v[rows] for v in vectors))
        plane = tilted(self._fold, known.plane, fetched, sides[rows] - known.slopes[rows])
        if len(near) < len(rows):
            fetched = Fetched(*(values[np.searchsorted(rows, near)] for values in fetched))
        program = KinkProgram(self._fold, search.penalty, plane, fetched, start)
        if not self._solve(program, known.plane, search):
            return None
        slopes = sides.copy()
        slopes[near] = program.slopes
        return program.x, program.plane, slopes

    def _solve(self, program: KinkProgram, known: Evaluation, search: Search) -> bool:
        """On a set of columns that grows until it suffices. False if it grows too large."""
        penalty, n_columns = program.penalty, self._problem.n_columns
        in_use = np.flatnonzero((program.x[:-1] != 0) | (known.x[:-1] != 0))
        in_use = np.union1d(in_use, penalty.free(n_columns + 1)[:-1])
        scores = penalty.entry_strength(-known.gradient)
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
            search.iterations_left -= program.solve(columns, tol, search.iterations_left)
            scores = penalty.entry_strength(-program.plane.gradient)
            complete = scores is None or not (rough or count_outside(scores, 1, columns))
            if complete or search.iterations_left <= 0:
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
        entries = self.access.row_entries
        fits = n_rows * (2 * n_columns + entries) <= self._limits.hessian_entries
        step = n_rows * n_columns * min(n_rows, n_columns)
        return fits and step <= max(_SMALL_STEP, _STEP_PER_ENTRY * len(self._rows) * entries)

    def _model(self, x: Array) -> Points:
        return self._fold.standardization.decode(x[None], self._number)

    def _losses(self, margins: Array) -> tuple[float, Array]:
        """The fold's mean loss, and the weighted sum over each part of the rows."""
        vectors, n_parts = self._vectors, self.access.design.shares.shape[1]
        losses = self._problem.loss.value(vectors["target"], margins[:, None]).ravel()
        weighted = vectors["weight"] * np.where(vectors["weight"] > 0, losses, 0.0)
        by_part = np.bincount(vectors["part"], weighted, n_parts)
        return float(self._weights @ losses[self._rows]), by_part


def _nearest(distances: Array, count: int) -> Array:
    return np.sort(np.argpartition(distances, count - 1)[:count])


def _ties_and_nearest(ties: Array, distances: Array, count: int) -> Array:
    """So many rows, of which the first ties are up to half, or more if the others run out."""
    ties = ties[: max(count // 2, count - len(distances) + len(ties))]
    return (
        np.union1d(ties, _nearest(distances, count - len(ties)))
        if count > len(ties)
        else np.sort(ties)
    )


def _unclipped(loss: Loss) -> tuple[Loss, Array | float]:
    return (loss.base, loss.centre) if isinstance(loss, ClippedTargets) else (loss, 0.0)
