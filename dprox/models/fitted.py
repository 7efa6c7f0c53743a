"""A fitted model, and its predictions."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.foreign import library
from dprox.data.genotypes.panels import GenotypeSource
from dprox.data.genotypes.scoring import in_first_coding, variant_means, with_training_means
from dprox.data.opening import open_features
from dprox.data.source import Dataset
from dprox.engine.execution.memory import budget
from dprox.losses.base import Loss
from dprox.models.inputs import align, check_column_count, fitted_columns
from dprox.models.margins import Margins, all_margins, stream_margins
from dprox.models.outputs import Outputs
from dprox.models.results import Curve, Path, Result


class Fitted:
    """What a fit leaves behind. As in scikit-learn, an attribute that does not apply is absent."""

    standardize: bool
    coef_: Array
    intercept_: Any
    alpha_: float
    loss_: Loss
    result_: Result
    n_features_in_: int
    encoding_: dict[str, Any] | None
    feature_names_in_: Array  # if the columns have names
    classes_: Array  # if the loss classifies
    path_: Path  # after cross-validation
    curve_: Curve  # after cross-validation
    deviations_: Array  # of the columns that the path selects, else NaN; not from release 0.1
    variant_means_: Array  # after a fit on genotypes; NaN for a variant that was not selected
    format_version_: int  # if the model was fitted by a release that wrote an earlier format

    def _keep_variant_means(self, dataset: Dataset, selected: Array) -> None:
        if isinstance(dataset.matrix, GenotypeSource):
            self.variant_means_ = variant_means(dataset.matrix, selected)


class Predictor:
    """A fitted model in the engine's shapes: `coef` is columns x width, `intercept` a vector."""

    def __init__(self, model: Fitted, memory: int | str | None = None) -> None:
        self.coef, self.intercept = np.atleast_2d(model.coef_).T, np.atleast_1d(model.intercept_)
        self.names: Array | None = getattr(model, "feature_names_in_", None)
        self.outputs = Outputs(model.loss_, getattr(model, "classes_", None), model.coef_.ndim == 1)
        self._title = "the model" if type(model) is Fitted else type(model).__name__
        self._memory = memory
        self.means: Array | None = getattr(model, "variant_means_", None)
        self.from_first_release = getattr(model, "format_version_", None) == 1

    def apply(self, output: Callable[[Outputs, Array], Array], X: Any, offset: Any) -> Any:
        """One of the `Outputs` for every row. Lazy for a Dask array."""
        if library(X) == "dask" and hasattr(type(X), "chunks") and X.ndim == 2:
            from dprox.models.lazy import predict_lazily

            check_column_count(X.shape[1], len(self.coef), self._title)
            finish = partial(output, self.outputs)
            return predict_lazily(X, self.coef, self.intercept, offset, finish)
        dataset = open_features(fitted_columns(X, self.names), offset, budget(self._memory))
        margins = all_margins(*self._aligned(dataset), self.intercept, self._memory)
        return output(self.outputs, margins)

    def stream(self, dataset: Dataset) -> Iterator[Margins]:
        return stream_margins(*self._aligned(dataset), self.intercept, self._memory)

    def _aligned(self, dataset: Dataset) -> tuple[Dataset, Array]:
        """The data as the model reads it, and a row of coefficients for each of its columns."""
        genotypes = isinstance(dataset.matrix, GenotypeSource)
        if genotypes and self.from_first_release:
            dataset = in_first_coding(dataset)
        coef = align(self.coef, self.names, dataset, self._title)
        if not genotypes or self.from_first_release:
            return dataset, coef
        used = np.flatnonzero(coef.any(axis=1))
        if not len(used):  # any one variant gives the rows, and its calls do not matter
            return with_training_means(dataset, np.arange(1), np.zeros(1)), coef[:1]
        means = np.full(len(self.coef), np.nan) if self.means is None else self.means
        means = align(means[:, None], self.names, dataset, self._title)[used, 0]
        return with_training_means(dataset, used, means), coef[used]
