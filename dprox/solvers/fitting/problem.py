"""One fitting problem: a loss, a penalty, and what is known about each fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, Protocol

import numpy as np

from dprox.arrays import Array
from dprox.losses.base import Loss
from dprox.penalties import Zero
from dprox.penalties.base import Penalty, Scaled
from dprox.solvers.certificate import duality_gap, stationarity
from dprox.solvers.fitting.design import Points
from dprox.solvers.fitting.frame import Frame, WithIntercept
from dprox.solvers.metric import Metric
from dprox.solvers.outcome import Certificate, Status
from dprox.solvers.smooth import Evaluation

SMALLEST_TOL = 1e-13  # a gap below this share of the objective is lost in rounding


class Objective(Protocol):
    @property
    def loss(self) -> Loss: ...

    @property
    def penalty(self) -> Penalty: ...


class Goal(NamedTuple):
    """One solution that is wanted."""

    fold: int
    alpha: float


def by_fold(goals: Sequence[Goal]) -> dict[int, list[Goal]]:
    """Each fold's path. Goals come fold by fold, with decreasing alphas."""
    return {fold: list(path) for fold, path in groupby(goals, lambda goal: goal.fold)}


class Estimate(NamedTuple):
    """A point that is zero outside `columns`. The gradient, if there is one, is exact on them."""

    columns: Array
    x: Array  # a row for each of the columns, and one for the intercept
    value: float = np.nan
    gradient: Array | None = None
    part_losses: Array | None = None
    certificate: Certificate | None = None
    status: Status | None = None
    iterations: int = 0

    @property
    def support(self) -> Array:
        return self.columns[self.x[:-1].any(axis=1)]

    def padded(self, n_columns: int) -> Array:
        """x with a row for every column."""
        x = np.zeros((n_columns + 1, self.x.shape[1]))
        x[self.columns], x[-1] = self.x[:-1], self.x[-1]
        return x

    def renumbered(self, numbers: Array) -> "Estimate":
        return self._replace(columns=numbers[self.columns])

    def within(self, positions: Array) -> "Estimate":
        """As a start in a view, given each column's position in it, or -1."""
        moved = positions[self.columns]
        kept = moved >= 0
        return Estimate(moved[kept], self.x[np.append(kept, True)], iterations=self.iterations)


@dataclass(frozen=True)
class Fold:
    """A fold's coordinates, and its model without any penalised column."""

    frame: Frame
    origin: Array  # that model, as a point
    null_objective: float  # of the intercept alone, which `tol` is relative to
    spread: float  # the root mean square of the rows' derivatives there
    gap_floor: float = 0.0  # for a constant target, whose objective is all rounding error
    tail: float = np.inf  # the largest `Sums.tail` there and at the anchors
    anchors: tuple[Evaluation, ...] = ()  # see `duality_gap`
    excess: float = 0.0  # the constant that a `Fenced` loss leaves out of every value
    whole_null: float = 0.0  # the null objective with it

    @property
    def reach(self) -> float:
        """A typical distance between a margin and its best value."""
        usable = self.null_objective > self.gap_floor and self.spread > 0
        return 2 * self.null_objective / self.spread if usable else 1.0

    @cached_property
    def scaling(self) -> Array:
        """A guess at 1/curvature for each row of x."""
        curvature = self.spread / self.reach if self.null_objective > self.gap_floor else 0.0
        variance = self.frame.variance
        fallback = variance.max(initial=0.0) or 1.0
        return 1 / ((curvature or 1.0) * np.append(np.where(variance > 0, variance, fallback), 1.0))

    def restrict(self, columns: Array) -> "Fold":
        rows = np.append(columns, -1)
        anchors = tuple(Evaluation(a.x[rows], a.value, a.gradient[rows]) for a in self.anchors)
        frame = self.frame.restrict(columns)
        return replace(self, frame=frame, origin=self.origin[rows], anchors=anchors)


@dataclass(frozen=True)
class Problem:
    loss: Loss
    penalty: Penalty  # at unit strength
    folds: Sequence[Fold]
    tol: float
    max_iter: int
    # Told of each goal's progress, so that it can be saved.
    note: Callable[[Goal, Estimate], None] = field(default=lambda goal, estimate: None)

    @property
    def n_columns(self) -> int:
        return len(self.folds[0].origin) - 1

    @property
    def width(self) -> int:
        return self.folds[0].origin.shape[1]

    def penalty_at(self, alpha: float) -> WithIntercept:
        generic = type(self.penalty).scaled is Penalty.scaled or isinstance(self.penalty, Scaled)
        scaled = Zero() if generic and alpha == 0 else self.penalty.scaled(alpha)
        return WithIntercept(scaled, self.width)

    def restrict(self, columns: Array) -> "Problem":
        """The same problem on a view of these columns."""
        if np.array_equal(columns, np.arange(self.n_columns)):
            return self
        return replace(
            self,
            penalty=self.penalty.restrict(columns),
            folds=[fold.restrict(columns) for fold in self.folds],
            note=lambda goal, estimate: self.note(goal, estimate.renumbered(columns)),
        )

    def allowed_gap(self, fold: Fold) -> float:
        return max(self.tol, SMALLEST_TOL) * fold.null_objective + fold.gap_floor

    def certify(
        self, goal: Goal, penalty: Penalty, point: Evaluation, slack: float = 0.0
    ) -> Certificate:
        """`penalty` is `penalty_at(goal.alpha)`, and `slack` is that of a `State`."""
        fold = self.folds[goal.fold]
        objective = point.value + penalty.value(point.x)
        point = point._replace(value=point.value - slack)
        anchors = fold.anchors if goal.alpha > 0 else ()
        gap = duality_gap(
            point, penalty, least_squares=self.loss.quadratic and not slack, anchors=anchors
        )
        if gap is not None:
            if fold.excess:
                return self._with_excess(fold, penalty, point, slack, objective, gap + slack)
            return Certificate(objective, gap + slack, None, gap + slack <= self.allowed_gap(fold))
        steps = Metric(penalty, point.x, fold.scaling).scaling
        residual = stationarity(point, penalty, steps, natural=fold.scaling[:, None])
        residual /= np.sqrt(fold.null_objective + fold.gap_floor / SMALLEST_TOL) or 1.0
        residual += slack / (fold.null_objective or 1.0)
        converged = residual <= max(self.tol, SMALLEST_TOL)
        return Certificate(objective + fold.excess, None, residual, converged)

    def _with_excess(
        self,
        fold: Fold,
        penalty: Penalty,
        point: Evaluation,
        slack: float,
        objective: float,
        gap: float,
    ) -> Certificate:
        """The gap of the fenced loss is the stricter test; only that of the true one is a proof."""
        whole, *anchors = (p._replace(value=p.value + fold.excess) for p in (point, *fold.anchors))
        proved = max((duality_gap(whole, penalty, anchors=anchors) or 0.0) + slack, gap)
        tol, scale = max(self.tol, SMALLEST_TOL), max(fold.null_objective, -point.value)
        converged = gap <= tol * scale and proved <= tol * fold.whole_null
        return Certificate(objective + fold.excess, proved, None, converged)

    def pulls(self, alpha: float, gradient: Array) -> Array:
        """How hard a gradient pulls each column from zero, where 1 is just enough."""
        pulls = self.penalty_at(alpha).entry_strength(-gradient)
        return np.full(self.n_columns, np.inf) if pulls is None else pulls

    def largest_pulls(self, alpha: float, sizes: Array) -> Array:
        """The largest pulls of a gradient whose entries have these sizes, one for each column."""
        return self.pulls(alpha, np.repeat(-np.append(sizes, 0.0)[:, None], self.width, axis=1))

    def points(self, goals: Sequence[Goal], estimates: Sequence[Estimate]) -> Points:
        """The estimates as models on the data's scale."""
        used = np.zeros(self.n_columns, bool)
        for estimate in estimates:
            used[estimate.support] = True
        columns, positions = np.flatnonzero(used), np.where(used, np.cumsum(used) - 1, -1)
        xs = np.zeros((len(goals), len(columns) + 2, self.width))  # a spare row takes the rest
        for x, estimate in zip(xs, estimates, strict=True):
            x[positions[estimate.columns]], x[-2] = estimate.x[:-1], estimate.x[-1]
        folds = np.array([goal.fold for goal in goals])
        coefs, intercepts = xs[:, :-2], xs[:, -2].copy()
        for index in np.unique(folds).tolist():
            own = self.folds[index].frame.decode(xs[folds == index, :-1], index, columns)
            coefs[folds == index], intercepts[folds == index] = own.coefs, own.intercepts
        return Points(columns, coefs, intercepts, folds)
