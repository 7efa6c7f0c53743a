"""scikit-learn's interface to a model: parameters, tags, predictions and scores."""

from collections.abc import Callable
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, overload

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dprox.arrays import Array
from dprox.docstrings import documented
from dprox.errors import InputError
from dprox.hints import Data, PerRow, Predictions
from dprox.models.base import LinearModel
from dprox.models.coefficients import coefficient_table
from dprox.models.docstrings import with_parameters
from dprox.models.files.archive import write_model
from dprox.models.fitted import at_alpha
from dprox.models.fitting.labels import takes_many_classes
from dprox.models.prediction.outputs import Outputs, has_link
from dprox.models.prediction.predictor import Predictor
from dprox.models.scoring.scores import Scores

if TYPE_CHECKING:
    import dask.array


def _classifies(model: LinearModel) -> bool:
    return model._loss().classifies


def _gives_probabilities(model: LinearModel) -> bool:
    return _classifies(model) and has_link(model._loss())


class _PredictionMethod(Protocol):
    """A bound prediction method, for editors: only a Dask array gives a Dask array."""

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, X: "dask.array.Array", offset: PerRow | None = None, *, missing: str | None = None
    ) -> "dask.array.Array": ...

    @overload
    def __call__(
        self, X: Data, offset: PerRow | None = None, *, missing: str | None = None
    ) -> Array: ...


def _prediction(
    offered: Callable[[LinearModel], bool] | None = None,
) -> Callable[[Callable[..., Any]], _PredictionMethod]:
    """Documents a prediction method, which a model has only if it is `offered`."""

    def decorate(method: Callable[..., Any]) -> Any:
        method = with_parameters(method)
        return method if offered is None else available_if(offered)(method)

    return decorate


# List it last among a class's bases, or its fields' defaults would override theirs.
class Estimator(LinearModel, BaseEstimator):
    """What all of dprox's estimators can do, and the type of what `dprox.load` returns."""

    # Without folds of its own, a model leaves routed groups to the splitter around it.
    __metadata_request__fit: ClassVar = {"groups": UNUSED}

    @_prediction()
    def predict(
        self, X: Data, offset: PerRow | None = None, *, missing: str | None = None
    ) -> Predictions:
        """The class, or the expected target, of each row. Lazy for a Dask array.

        $parameters

        Returns
        -------
        ndarray or dask.array.Array
            A value for each row, or a row of them for several tasks.
        """
        return self._predictor().apply(Outputs.predictions, X, offset, missing)

    @_prediction(_gives_probabilities)
    def predict_proba(
        self, X: Data, offset: PerRow | None = None, *, missing: str | None = None
    ) -> Predictions:
        """The probability of each of `classes_`, for each row.

        $parameters

        Returns
        -------
        ndarray or dask.array.Array
            Rows by classes. Only a model with a logistic or multinomial loss has this method.
        """
        return self._predictor().apply(Outputs.probabilities, X, offset, missing)

    @_prediction(_gives_probabilities)
    def predict_log_proba(
        self, X: Data, offset: PerRow | None = None, *, missing: str | None = None
    ) -> Predictions:
        """The logarithm of `predict_proba`.

        $parameters

        Returns
        -------
        ndarray or dask.array.Array
            Rows by classes. Only a model with a logistic or multinomial loss has this method.
        """
        return self._predictor().apply(Outputs.log_probabilities, X, offset, missing)

    @_prediction(_classifies)
    def decision_function(
        self, X: Data, offset: PerRow | None = None, *, missing: str | None = None
    ) -> Predictions:
        """The margins: one per row for two classes, else one per row and class.

        $parameters

        Returns
        -------
        ndarray or dask.array.Array
            `X @ coef_.T + intercept_ + offset`. Only a classifier has this method.
        """
        return self._predictor().apply(Outputs.decisions, X, offset, missing)

    @with_parameters
    def score(
        self,
        X: Data,
        y: PerRow | None = None,
        sample_weight: PerRow | None = None,
        offset: PerRow | None = None,
        *,
        missing: str | None = None,
    ) -> float:
        """The accuracy of a classifier, R^2 of a regressor, or concordance of a Cox model.

        $parameters

        Returns
        -------
        float
            Higher is better.
        """
        predictor = self._predictor()
        scores = Scores(predictor.outputs, ranks=False)
        for batch in predictor.labelled(X, y, sample_weight, offset, missing):
            scores.add(batch)
        if not scores.rows:
            raise InputError("sample_weight is zero for every row.")
        for_numbers = "r2" if self.loss_.rowwise else "concordance"
        return scores.result()["accuracy" if self.loss_.classifies else for_numbers]

    @documented
    def at(self, alpha: float) -> Self:
        """A copy of a cross-validated model at another alpha. No data is read.

        Parameters
        ----------
        alpha : float
            A value within the range of `path_.alphas`. The nearest of those is taken.

        Returns
        -------
        Estimator
            With that alpha's `alpha_`, `coef_`, `intercept_` and `dual_gap_`.

        Examples
        --------
        $diabetes
        >>> dprox.LassoCV(alphas=[1.0, 0.1, 0.01]).fit(X, y).at(1.0).coef_.nonzero()[0]
        array([2, 3, 8])
        """
        check_is_fitted(self)
        return at_alpha(self, alpha)

    @documented
    def coefficients(self) -> dict[str, Array]:
        """The selected features, largest effect first, as columns that `pandas.DataFrame` takes.

        Returns
        -------
        dict of ndarray
            `name`, `value`, and `effect`: the value times the column's standard deviation. With
            several classes or tasks there is a row for each, and a column `class` or `task`.

        Examples
        --------
        $flats
        >>> model = dprox.Lasso(alpha=1.0).fit(flats, "rent")
        >>> pd.DataFrame(model.coefficients()).name.tolist()
        ['area', 'town=Bath']
        """
        check_is_fitted(self)
        return coefficient_table(self)

    @documented
    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write the fitted model to a file that `dprox.load` and the command line read.

        Parameters
        ----------
        path : path
            The file. It is written whole or not at all, and holds no code.
        overwrite : bool, default False
            Whether to replace a file that exists.

        Examples
        --------
        $diabetes
        >>> dprox.Lasso(alpha=0.5).fit(X, y).save("model.dprox", overwrite=True)
        """
        check_is_fitted(self)
        write_model(self, path, overwrite)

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

    def _predictor(self) -> Predictor:
        check_is_fitted(self)
        return Predictor(self, self.memory)


class EstimatorCV(Estimator):
    """With metadata routing it takes `groups` unasked, as scikit-learn's group splitters do."""

    __metadata_request__fit: ClassVar = {"groups": True}
