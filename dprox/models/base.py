"""What every estimator does: fit a loss and a penalty, then predict from the coefficients."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dprox.arrays import Array
from dprox.data.opening import open_dataset, open_features
from dprox.data.source import Dataset
from dprox.data.vectors import library
from dprox.errors import InputError
from dprox.losses import Squared
from dprox.losses.base import Loss
from dprox.models.inputs import align, check_column_count, fitted_columns, open_labelled
from dprox.models.labels import takes_many_classes
from dprox.models.margins import open_for_margins, stream_margins
from dprox.models.options import Options
from dprox.models.outputs import Outputs, has_link
from dprox.models.results import Path
from dprox.models.runs import Run, Start, warn_unless_converged
from dprox.models.scores import Scores, require_targets
from dprox.penalties.base import Penalty


def _classifies(model: "LinearModel") -> bool:
    return model._loss().classifies


def _gives_probabilities(model: "LinearModel") -> bool:
    return _classifies(model) and has_link(model._loss())


@dataclass(kw_only=True, eq=False, repr=False)
class LinearModel(Options, BaseEstimator, ABC):
    """A classifier or a regressor, as its loss decides.

    Subclasses are dataclasses, whose fields are scikit-learn's parameters.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit to an array, a data frame or a store; a store may bring its own `y` and weights."""
        loss, settings = self._loss(), self._settings()
        dataset = open_labelled(X, y, sample_weight, offset, loss.classifies)
        with Run(dataset, settings, loss, getattr(self, "class_weight", None)) as run:
            self._solve(run)
        warn_unless_converged(self.result_)
        return self

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The class, or the expected target, of each row. Lazy for a Dask array."""
        return self._apply(self._outputs().predictions, X, offset)

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """The probability of each of `classes_`, for each row."""
        return self._apply(self._outputs().probabilities, X, offset)

    @available_if(_gives_probabilities)
    def predict_log_proba(self, X: Any, offset: Any = None) -> Any:
        """The logarithm of `predict_proba`."""
        return self._apply(self._outputs().log_probabilities, X, offset)

    @available_if(_classifies)
    def decision_function(self, X: Any, offset: Any = None) -> Any:
        """The margins: one per row for two classes, else one per row and class."""
        return self._apply(self._outputs().decisions, X, offset)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """The accuracy of a classifier, or the R^2 of a regressor. Rows are streamed."""
        scores = Scores(self._outputs())
        X = fitted_columns(X, self._names)
        dataset = open_labelled(X, y, sample_weight, offset, self.loss_.classifies)
        batches = stream_margins(dataset, *self._aligned(dataset), self.memory)
        for batch in require_targets(batches):
            scores.add(batch)
        if not scores.rows:
            raise InputError("sample_weight is zero for every row.")
        return scores.result()["accuracy" if self.loss_.classifies else "r2"]

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write the fitted model to a file that `dprox.load` reads."""
        from dprox.models.files import save

        save(self, path, overwrite)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        if _classifies(self):
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_class=takes_many_classes(self._loss()))
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            tags.target_tags.multi_output = True
            tags.target_tags.positive_only = not self._loss().accepts(np.array([-1.0])).all()
        return tags

    @abstractmethod
    def _solve(self, run: Run) -> None:
        """Fit, and `_adopt` a solution."""

    def _loss(self) -> Loss:
        return Squared()

    def _penalty(self, l1_ratio: Any) -> Penalty:
        return self._build_penalty(getattr(self, "penalty", None), l1_ratio)

    def _adopt(self, run: Run, path: Path, index: int) -> None:
        for stale in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, stale)
        self.coef_: Array = path.coef(index)
        self.intercept_: Any = path.intercepts[index]
        if path.classes is not None:
            self.classes_ = path.classes
            self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        if path.feature_names is not None:
            self.feature_names_in_ = np.asarray(path.feature_names, dtype=object)
        self.n_features_in_ = self.coef_.shape[-1]
        self.alpha_, self.loss_ = float(path.alphas[index]), run.loss
        self.encoding_, self.result_ = run.dataset.encoding, path.result
        self.dual_gap_ = path.result.gap
        self.n_iter_, self.n_passes_ = path.result.n_iter, path.result.n_passes

    @property
    def _names(self) -> Array | None:
        return getattr(self, "feature_names_in_", None)

    def _coefficients(self) -> Start:
        return np.atleast_2d(self.coef_).T, np.atleast_1d(self.intercept_)

    def _outputs(self) -> Outputs:
        check_is_fitted(self)
        return Outputs(self.loss_, getattr(self, "classes_", None), self.coef_.ndim == 1)

    def _apply(self, output: Callable[[Array], Array], X: Any, offset: Any) -> Any:
        if library(X) == "dask" and hasattr(type(X), "chunks") and X.ndim == 2:
            from dprox.models.lazy import predict_lazily

            check_column_count(X.shape[1], self.n_features_in_, type(self).__name__)
            return predict_lazily(X, *self._coefficients(), offset, output)
        features = open_features(fitted_columns(X, self._names))
        dataset = open_dataset(features, offset=offset)
        with open_for_margins(dataset, self.memory) as session:
            return output(session.margins(*self._aligned(dataset)))

    def _aligned(self, dataset: Dataset) -> Start:
        coef, intercept = self._coefficients()
        return align(coef, self._names, dataset, type(self).__name__), intercept
