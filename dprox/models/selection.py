"""The two ways an estimator comes by its alpha: it is given, or chosen by cross-validation."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dprox import losses
from dprox.arrays import Array
from dprox.errors import InputError
from dprox.hints import ClassWeight, Splitting
from dprox.losses.base import Loss
from dprox.models.base import LinearModel
from dprox.models.fitted import by_column
from dprox.models.fitting.options import ALPHAS, EPS, alpha_grid
from dprox.models.fitting.runs import Run, Start
from dprox.models.validation.folds import plan_batches
from dprox.models.validation.metrics import choose_metric
from dprox.models.validation.strata import Strata
from dprox.models.validation.trials import Trial, Validation
from dprox.parameters import flag
from dprox.penalties.base import Penalty


@dataclass(eq=False, repr=False)
class GivenAlpha(LinearModel):
    alpha: float = 1.0
    _: KW_ONLY
    warm_start: bool = False

    def _solve(self, run: Run) -> None:
        alphas = alpha_grid([self.alpha], None)
        fit = run.fit(self._penalty(self.l1_ratio), alphas, start=self._start(run))
        self._store_fit(run.dataset, run.loss, run.finish(fit), 0)

    def _start(self, run: Run) -> Start | None:
        if not flag("warm_start", self.warm_start) or not hasattr(self, "coef_"):
            return None
        coef, intercept = by_column(self)
        if coef.shape != (run.dataset.matrix.shape[1], prod(run.task_shape)):
            return None
        return coef, intercept if self.fit_intercept else np.zeros_like(intercept)


@dataclass(kw_only=True, eq=False, repr=False)
class CrossValidated(LinearModel):
    alphas: int | ArrayLike = ALPHAS
    eps: float | None = None
    cv: Splitting | None = None
    scoring: str | None = None
    one_standard_error: bool = False
    stop_early: bool | None = None

    def _solve(self, run: Run) -> None:
        sparsest = flag("one_standard_error", self.one_standard_error)
        penalties = self._penalties()
        trials = self._validate(run, penalties)
        winner = int(np.argmin([trial.curve.mean[trial.curve.best] for trial in trials]))
        fit, curve = trials[winner]
        chosen = curve.sparsest if sparsest else curve.best
        path = run.finish(fit, chosen)
        self._store_fit(run.dataset, run.loss, path, chosen)
        self.path_, self.curve_ = path, curve
        self.l1_ratio_ = getattr(penalties[winner], "l1_ratio", None)
        self._tabulate(trials)
        if curve.still_falling and not self._extends and self.max_features is None:
            message = (
                f"The validation error is still falling at the last alpha, {curve.alphas[-1]:.3g}. "
                "Give smaller alphas, or a number of alphas with eps=None."
            )
            warnings.warn(message, UserWarning, stacklevel=3)

    def _penalties(self) -> list[Penalty]:
        given: Any = self.l1_ratio
        ratios = given if np.ndim(given) else [given]
        if len(ratios) == 0:
            raise InputError("l1_ratio is empty; give at least one value.")
        return [self._penalty(ratio) for ratio in ratios]

    def _validate(self, run: Run, penalties: list[Penalty]) -> list[Trial]:
        alphas = alpha_grid(self.alphas, EPS if self.eps is None else self.eps)
        metric = choose_metric(self.scoring, run.loss, prod(run.task_shape))
        batches = plan_batches(self.cv, Strata(run.dataset, run.labels), run.settings.seed)
        stops = self._extends if self.stop_early is None else flag("stop_early", self.stop_early)
        validation = Validation(run, list(batches), metric, stops, self._extends)
        return [validation.trial(penalty, alphas) for penalty in penalties]

    @property
    def _extends(self) -> bool:
        return self.eps is None and np.ndim(self.alphas) == 0

    def _tabulate(self, trials: list[Trial]) -> None:
        """Every trial's alphas and errors, in the shapes that scikit-learn gives them."""
        self.alphas_ = _stacked([trial.curve.alphas for trial in trials])
        if len(trials) > 1 and np.ndim(self.alphas):
            self.alphas_ = np.fmax.reduce(self.alphas_)
        if self.curve_.metric == "mean squared error":
            self.mse_path_ = _stacked([trial.curve.errors for trial in trials])


@dataclass(kw_only=True, eq=False, repr=False)
class _AnyLossAndPenalty(LinearModel):
    loss: str | Loss = "squared"
    penalty: str | Penalty | None = "l1"
    l1_ratio: float | Sequence[float] | None = None
    class_weight: ClassWeight | None = None

    def _loss(self) -> Loss:
        return losses.resolve(self.loss)


@dataclass(eq=False, repr=False)
class BaseGLM(_AnyLossAndPenalty, GivenAlpha):
    """`GeneralizedLinearModel` without scikit-learn, as the command line fits it."""

    _saved_as = "GeneralizedLinearModel"


@dataclass(kw_only=True, eq=False, repr=False)
class BaseGLMCV(_AnyLossAndPenalty, CrossValidated):
    """`GeneralizedLinearModelCV` without scikit-learn, as the command line fits it."""

    _saved_as = "GeneralizedLinearModelCV"


def _stacked(tables: Sequence[Array]) -> Array:
    """One table as it is; several along a new axis, with NaN where a path ended early."""
    stacked = np.full((len(tables), *max(table.shape for table in tables)), np.nan)
    for layer, table in zip(stacked, tables, strict=True):
        layer[: len(table)] = table
    return stacked if len(tables) > 1 else stacked[0]
