"""One fitting problem: a loss, a penalty, and what is known about each fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dprox.arrays import Array
from dprox.losses.base import Loss
from dprox.penalties import Zero
from dprox.penalties.base import Penalty, Scaled
from dprox.solvers.certificate import duality_gap, stationarity
from dprox.solvers.metric import Metric
from dprox.solvers.outcome import Certificate
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.goals import Estimate, Goal
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.rounding import EPSILON, Imprecise, mass, over_thresholds
from dprox.solvers.problem.standardization import WithIntercept
from dprox.solvers.problem.task import has_coordinate_form
from dprox.solvers.smooth import Evaluation

SMALLEST_TOL = 1e-13  # a gap below this share of the objective is lost in rounding
_OWN_OBJECTIVE = 1e3  # times `tol`: the share of its own objective that a gap must be within too
_ORDINARY_ROUNDING = 1e-11  # of the null objective: a smaller `tol` gives way to this much
_STIFF = 1e3  # a column's largest gradient over its threshold, from which its conditioning matters


def _ignore(goal: Goal, estimate: Estimate) -> None:
    pass


@dataclass(frozen=True)
class Problem:
    loss: Loss
    penalty: Penalty  # at unit strength
    folds: Sequence[Fold]
    tol: float
    max_iter: int
    # Told of each goal's progress, so that it can be saved.
    note: Callable[[Goal, Estimate], None] = _ignore
    escalates: bool = False  # whether to raise `Imprecise` where rounding is in the way
    precise: bool = False  # whether that has happened
    cancelling: Array | None = None  # columns whose difference ordinary solvers cannot resolve

    @property
    def n_columns(self) -> int:
        return len(self.folds[0].origin) - 1

    @property
    def width(self) -> int:
        return self.folds[0].origin.shape[1]

    def entries_per_row(self, columns: Array) -> float:
        """About how many of these columns are not zero in a row."""
        return float(self.folds[0].standardization.restrict(columns).densities().sum())

    def penalty_at(self, alpha: float, fold: int = 0) -> WithIntercept:
        generic = type(self.penalty).scaled is Penalty.scaled or isinstance(self.penalty, Scaled)
        scaled = Zero() if generic and alpha == 0 else self.penalty.scaled(alpha)
        scale = self.folds[fold].standardization.scale
        return WithIntercept(scaled.standardized(scale), self.width)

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

    def detached(self) -> "Problem":
        """For other threads and processes, whose progress the caller notes."""
        return replace(self, note=_ignore)

    def allowed_gap(self, fold: Fold, objective: float = np.inf) -> float:
        """Where a model fits almost exactly, the null objective is too coarse a measure."""
        scale = min(fold.null_objective, _OWN_OBJECTIVE * abs(objective))
        return max(self.tol * scale, SMALLEST_TOL * fold.null_objective) + fold.gap_floor

    def certify(
        self,
        goal: Goal,
        penalty: Penalty,
        point: Evaluation,
        slack: float = 0.0,
        rounding: float | None = None,
        chi_square: float | None = None,
    ) -> Certificate:
        """`penalty` is the goal's own, and `slack` is that of a `State`.

        `rounding` allows for errors in the point: by default, those of sums over the data.
        `chi_square` is that of `duality_gap`, which least squares need not give.
        """
        fold = self.folds[goal.fold]
        objective = point.value + penalty.value(point.x)
        point = point._replace(value=point.value - slack)
        rounding = self.data_rounding(goal, point) if rounding is None else rounding
        anchors = fold.anchors if goal.alpha > 0 else ()
        chi_square = point.value if self.loss.quadratic else chi_square
        gap = duality_gap(point, penalty, chi_square=None if slack else chi_square, anchors=anchors)
        if gap is None:
            return self._by_stationarity(fold, penalty, point, slack, objective, rounding)
        if anchors and fold.dominant is not None and gap > self.allowed_gap(fold, objective) / 2:
            dominant = np.flatnonzero(fold.dominant)
            levelled = duality_gap(point, penalty, anchors=anchors, dominant=dominant)
            gap = gap if levelled is None else min(gap, levelled)
        if fold.excess:
            return self._with_excess(fold, penalty, point, slack, objective, gap + slack, rounding)
        rounding += 4 * EPSILON * abs(objective)
        return self.judge(
            goal, Certificate(objective, gap + slack + rounding, None, False, rounding)
        )

    def judge(self, goal: Goal, proof: Certificate) -> Certificate:
        """The certificate, with its verdicts for this problem's tolerance."""
        fold, (objective, gap, _, _, rounding, _) = self.folds[goal.fold], proof
        assert gap is not None
        ordinary = min(rounding, _ORDINARY_ROUNDING * fold.null_objective)
        allowed = max(self.allowed_gap(fold, objective), 2 * ordinary)
        # No true gap is negative, and neither is an objective.
        impossible = min(gap, objective + rounding) < -fold.gap_floor
        if self.escalates and (impossible or 2 * rounding > allowed):
            raise Imprecise
        imprecise = impossible or (rounding > allowed and gap <= 2 * rounding)
        converged = gap <= allowed and not impossible
        gap = gap if impossible else abs(gap)
        return Certificate(objective, gap, None, converged, rounding, imprecise)

    def data_rounding(self, goal: Goal, point: Evaluation) -> float:
        """The allowance for a value and a gradient that were summed over the rows."""
        fold = self.folds[goal.fold]
        unit = EPSILON * fold.residual_rms  # times a column's size, the error in its gradient
        hidden = unit * fold.exposure.stored / (goal.alpha or np.inf)
        size = mass(fold.standardization.magnitude, point.x) + 4 * fold.margin_scale
        return unit * size + hidden * hidden * abs(point.value)

    def gram_rounding(self, goal: Goal, point: Evaluation, n_rows: int) -> float:
        """The allowance for a value and a gradient that come from a Gram matrix."""
        fold = self.folds[goal.fold]
        size = mass(fold.standardization.extent, point.x) + fold.residual_rms
        unit = EPSILON * (4 + n_rows**0.5) * size
        hidden = unit * fold.exposure.centred / (goal.alpha or np.inf)
        of_sums = unit * size + hidden * hidden * abs(point.value)
        return of_sums + self.coefficient_rounding(fold, point.x)

    def coefficient_rounding(self, fold: Fold, x: Array) -> float:
        """What the objective may gain when a solution is rounded to float64."""
        error = EPSILON * mass(fold.standardization.magnitude, x)
        return fold.curvature * error * error

    def stiff_columns(self, fold: Fold, penalty: Penalty) -> Array:
        """Those so large beside their threshold that a small difference between them matters."""
        sizes = np.sqrt(fold.standardization.variance) * fold.residual_rms
        ratios = over_thresholds(penalty, sizes, self.width, fold.null_objective)
        return np.flatnonzero((ratios > _STIFF) & (sizes > 0))

    def suspect_rounding(self, fold: Fold, penalty: Penalty) -> None:
        """For a solver that makes little or no progress. Precise steps on groups are dear."""
        worthwhile = fold.may_cancel or has_coordinate_form(self)
        if self.escalates and worthwhile and len(self.stiff_columns(fold, penalty)):
            raise Imprecise

    def _by_stationarity(
        self,
        fold: Fold,
        penalty: Penalty,
        point: Evaluation,
        slack: float,
        objective: float,
        rounding: float,
    ) -> Certificate:
        steps = Metric(penalty, point.x, fold.scaling).scaling
        residual = stationarity(point, penalty, steps, natural=fold.scaling[:, None])
        residual /= np.sqrt(fold.null_objective + fold.gap_floor / SMALLEST_TOL) or 1.0
        residual += abs(slack) / (fold.null_objective or 1.0)
        stationary = residual <= max(self.tol, SMALLEST_TOL)
        rounded = rounding > max(self.allowed_gap(fold), _ORDINARY_ROUNDING * fold.null_objective)
        if rounded and self.escalates:
            raise Imprecise
        verdicts = stationary and not rounded, rounding, stationary and rounded
        return Certificate(objective + fold.excess, None, residual, *verdicts)

    def _with_excess(
        self,
        fold: Fold,
        penalty: Penalty,
        point: Evaluation,
        slack: float,
        objective: float,
        gap: float,
        rounding: float,
    ) -> Certificate:
        """The gap with clipped targets is the stricter test; only the true loss's is a proof."""
        whole, *anchors = (p._replace(value=p.value + fold.excess) for p in (point, *fold.anchors))
        proved = max((duality_gap(whole, penalty, anchors=anchors) or 0.0) + slack, gap) + rounding
        proved += 4 * EPSILON * (abs(objective) + fold.excess)
        tol, scale = max(self.tol, SMALLEST_TOL), max(fold.null_objective, -point.value)
        converged = gap + rounding <= tol * scale and 0 <= proved <= tol * fold.whole_null
        imprecise = not converged and (proved < 0 or gap <= rounding > tol * scale / 2)
        if imprecise and self.escalates:
            raise Imprecise
        return Certificate(objective + fold.excess, proved, None, converged, rounding, imprecise)

    def scores(self, alpha: float, gradient: Array) -> Array:
        """Each column's KKT score at this gradient: above 1, it should leave zero."""
        scores = self.penalty_at(alpha).entry_strength(-gradient)
        return np.full(self.n_columns, np.inf) if scores is None else scores

    def largest_scores(self, alpha: float, sizes: Array) -> Array:
        """The largest scores of a gradient whose entries have these sizes, one for each column."""
        width = 1 if has_coordinate_form(self) else self.width  # then all classes score alike
        slopes = np.repeat(np.append(sizes, 0.0)[:, None], width, axis=1)
        return np.maximum(self.scores(alpha, slopes), self.scores(alpha, -slopes))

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
            own = self.folds[index].standardization.decode(xs[folds == index, :-1], index, columns)
            coefs[folds == index], intercepts[folds == index] = own.coefs, own.intercepts
        return Points(columns, coefs, intercepts, folds)
