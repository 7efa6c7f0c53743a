"""One call of `fit` or `path`: the sessions that it opens, and what they add up to."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.samples.covariates import refuse_target_as_covariate
from dprox.data.source import Dataset, Vector
from dprox.errors import InputError
from dprox.fit.failure import Failure
from dprox.fit.request import Fit, Folds, Grid, Labels, LookAhead, Settings
from dprox.fit.session import Session
from dprox.losses import Multinomial
from dprox.losses.base import Loss
from dprox.models.fitting.labels import loss_for, weigh_classes
from dprox.models.results import Path, Result
from dprox.models.warning import warn
from dprox.penalties import ElasticNet
from dprox.penalties.base import Penalty
from dprox.penalties.named import for_columns, named_fields
from dprox.solvers.outcome import Record, Status
from dprox.solvers.problem.ending import Ending

ALL_ROWS = Folds()
Start = tuple[Array, Array]  # columns x width, and width


class Run(ExitStack):
    """Fits one loss to one dataset as often as asked, inside a `with` block."""

    def __init__(self, dataset: Dataset, settings: Settings, loss: Loss, class_weight: Any) -> None:
        super().__init__()
        if class_weight is not None and not loss.classifies:
            raise InputError(f"class_weight needs a loss for classes, not {type(loss).__name__}.")
        refuse_target_as_covariate(dataset)
        _require_cox_for_events(dataset, loss)
        self.dataset, self.settings = dataset, settings
        self._given_loss, self._class_weight = loss, class_weight
        self._session: Session | None = None
        self._parts: Vector | None = None
        self._n_sessions = 0
        self._status, self._n_iter = Status.CONVERGED, 0
        self._history: list[Record] = []
        self._failure: Failure | None = None
        self._began = perf_counter()
        self._earlier_passes, self._earlier_bytes = 0.0, 0  # of the sessions that are closed

    @cached_property
    def labels(self) -> Labels | None:
        if not self._given_loss.classifies:
            return None
        classes, totals = self.session.classes()
        return weigh_classes(classes, totals, self._class_weight)

    @cached_property
    def loss(self) -> Loss:
        return self._given_loss if self.labels is None else loss_for(self._given_loss, self.labels)

    @property
    def task_shape(self) -> tuple[int, ...]:
        """The shape of one row's margin: empty, or the number of classes or tasks."""
        if self.labels is not None and self.loss.coupled:
            return (len(self.labels.classes),)
        return self.loss.margin_shape(self.dataset.vectors["target"].shape[1:])

    @property
    def converged(self) -> bool:
        return self._status is Status.CONVERGED

    @property
    def session(self) -> Session:
        return self._session or self._open(self.dataset)

    def assign_parts(self, parts: Vector) -> None:
        """From now on, folds refer to these parts of the rows."""
        if parts is not self._parts:
            self._open(replace(self.dataset, vectors={**self.dataset.vectors, "part": parts}))
            self._parts = parts

    @np.errstate(all="ignore")  # an overflow ends in a rejected step, or in the fit's status
    def fit(
        self,
        penalty: Penalty,
        alphas: Array | Grid,
        folds: Folds = ALL_ROWS,
        start: Start | None = None,
        ending: Ending | None = None,
        look_ahead: LookAhead | None = None,
    ) -> Fit:
        penalty = _penalty_for(penalty, self.dataset)
        penalty.validate(self.dataset.matrix.shape[1])
        ending = ending or Ending(max_features=self.settings.max_features)
        given = self.labels, folds, start, ending if ending.applies else None, look_ahead
        fit = self.session.fit(self.loss, penalty, alphas, *given)
        self._n_iter += fit.n_iter
        if start is not None and fit.status in (Status.NON_FINITE, Status.STALLED):
            # A start from other data can overflow.
            return self.fit(penalty, alphas, folds, None, ending, look_ahead)
        if self._status is Status.CONVERGED and fit.failure:
            fold = fit.failure.fold and fit.failure.fold + folds.first_split - 1
            self._status, self._failure = fit.status, fit.failure._replace(fold=fold)
        return fit

    def finish(self, fit: Fit, chosen: int = -1) -> Path:
        """The solutions on all rows, with the outcome at the chosen alpha."""
        intercepts = fit.intercepts[0]
        if isinstance(self.loss, Multinomial):  # only their differences are determined
            intercepts = intercepts - intercepts.mean(axis=1, keepdims=True)
        return Path(
            alphas=fit.alphas,
            coefs=fit.coefs[0],
            intercepts=intercepts.reshape(-1, *self.task_shape),
            gaps=np.array([each.gap for each in fit.certificates[0]], np.float64),
            objectives=np.array([each.objective for each in fit.certificates[0]]),
            stationarities=np.array([each.stationarity for each in fit.certificates[0]], float),
            deviations=fit.deviations,
            means=fit.means,
            result=self._result(fit, chosen),
            feature_names=self.dataset.feature_names,
            classes=None if self.labels is None else self.labels.classes,
        )

    def _result(self, fit: Fit, chosen: int) -> Result:
        certificate, names = fit.certificates[0][chosen], self.dataset.feature_names
        failure = self._failure
        doubtful = failure.columns.tolist() if failure else []
        return Result(
            status=self._status,
            objective=certificate.objective,
            gap=certificate.gap,
            stationarity=certificate.stationarity,
            null_objective=fit.null_objective,
            n_samples=self.dataset.matrix.shape[0],
            n_iter=self._n_iter,
            n_passes=round(self._earlier_passes + self.session.passes),
            bytes_read=self._earlier_bytes + self.session.bytes_read,
            seconds=perf_counter() - self._began,
            history=self._history,
            route=fit.route,
            tol=fit.tol,
            doubtful_columns=[str(j) if names is None else repr(str(names[j])) for j in doubtful],
            failed_alpha=failure.alpha if failure else None,
            failed_fold=failure.fold if failure else None,
        )

    def _open(self, dataset: Dataset) -> Session:
        if self._session is not None:
            self._earlier_passes += self._session.passes
            self._earlier_bytes += self._session.bytes_read
            self.close()
        settings = replace(self.settings, on_progress=self._report)
        if settings.checkpoint is not None and self._n_sessions:
            directory = os.path.join(settings.checkpoint, f"splits-{self._n_sessions}")
            settings = replace(settings, checkpoint=directory)
        self._n_sessions += 1
        self._session = self.enter_context(Session(dataset, settings))
        # The session refers back to the run, and such a cycle would keep the data's scratch alive.
        self.callback(setattr, self, "_session", None)
        return self._session

    def _report(self, record: Record) -> None:
        """Count a session's record from the start of the whole run."""
        record = replace(
            record,
            iteration=len(self._history),
            passes=self._earlier_passes + record.passes,
            seconds=perf_counter() - self._began,
            bytes_read=self._earlier_bytes + record.bytes_read,
        )
        self._history.append(record)
        if self.settings.on_progress:
            self.settings.on_progress(record)


def warn_unless_converged(result: Result) -> None:
    """For public functions to call: the warning points at their caller."""
    if not result.converged:
        message = f"The fit did not converge ({result.status.value}). {result.message}"
        warn("ConvergenceWarning", message, stacklevel=3)


def _require_cox_for_events(dataset: Dataset, loss: Loss) -> None:
    """Another loss would fit the time and the event as two tasks."""
    if dataset.has_event and loss.rowwise:
        raise InputError(
            "The data has an event column, so its target is a survival time. Fit it with "
            f"loss='cox', not {type(loss).__name__}."
        )


def _penalty_for(penalty: Penalty, dataset: Dataset) -> Penalty:
    """With its names resolved. Covariates are free, unless a dict gives them factors."""
    resolved: Penalty = for_columns(penalty, dataset.column_labels, dataset.column_origins)
    if dataset.covariates is None or not (count := dataset.covariates.n_columns):
        return resolved
    if not isinstance(resolved, ElasticNet):
        raise InputError(
            f"Covariates go with the Lasso and the elastic net, not with {type(penalty).__name__}."
        )
    resolved.validate(width := dataset.matrix.shape[1])
    factors = np.ones(width) * (1 if resolved.factors is None else resolved.factors)
    given, names = named_fields(penalty).get("factors"), (dataset.column_labels or [])[-count:]
    factors[-count:][[not (isinstance(given, Mapping) and name in given) for name in names]] = 0
    return replace(resolved, factors=factors)
