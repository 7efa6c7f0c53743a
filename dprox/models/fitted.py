"""A fitted model, and its predictions."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.foreign import is_table, library
from dprox.data.frames import feature_columns, holds_numbers, role_values
from dprox.data.genotypes.panels import GenotypeSource
from dprox.data.genotypes.scoring import in_first_coding, variant_means, with_training_means
from dprox.data.opening import is_raw, named_and_given, open_features
from dprox.data.roles import Roles
from dprox.data.source import Dataset
from dprox.data.tables.encoding import Encoding
from dprox.data.tables.options import Options, check_rule
from dprox.engine.execution.memory import budget
from dprox.errors import InputError
from dprox.losses.base import Loss
from dprox.models.inputs import (
    align,
    check_column_count,
    explaining_options,
    fitted_columns,
    lacks_offset,
    open_labelled,
    open_with_trait,
)
from dprox.models.margins import Margins, all_margins, stream_margins
from dprox.models.outputs import Outputs
from dprox.models.results import Curve, Path, Result
from dprox.models.scores import require_targets

# For each model by its id: its `encoding_`, and that with its lookups built. Building them takes
# far longer than a prediction, and scikit-learn forbids a prediction to leave them on the model.
_ENCODINGS: dict[int, tuple[Any, Encoding]] = {}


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
        self._model, self._memory, self.origin = (
            model,
            memory,
            getattr(model, "encoding_", None) or {},
        )
        self.means: Array | None = getattr(model, "variant_means_", None)
        self.from_first_release = getattr(model, "format_version_", None) == 1

    @property
    def budget(self) -> int:
        return budget(self._memory)

    @property
    def encoding(self) -> Encoding | None:
        """That of the table which the model was fitted on."""
        if self.origin.get("kind") != "table":
            return None
        key = id(self._model)
        if key not in _ENCODINGS:
            weakref.finalize(self._model, _ENCODINGS.pop, key, None)
        if _ENCODINGS.get(key, [None])[0] is not self.origin:
            _ENCODINGS[key] = self.origin, Encoding.from_json(self.origin)
        return _ENCODINGS[key][1]

    def apply(
        self, output: Callable[[Outputs, Array], Array], X: Any, offset: Any, missing: Any = None
    ) -> Any:
        """One of the `Outputs` for every row. Lazy for a Dask array."""
        X, given, missing = self._as_given(X, {"offset": offset}, missing)
        if self._reads_as_table(X, missing):
            with explaining_options("In Python, that is missing='drop' or missing='mean'."):
                batches = list(self.on_tables(X, given, missing))
            return _for_all_rows(partial(output, self.outputs), batches)
        X, offset = (values := self._in_place(X, given))["X"], values.get("offset")
        if library(X) == "dask" and hasattr(type(X), "chunks") and X.ndim == 2:
            from dprox.models.lazy import predict_lazily

            check_column_count(X.shape[1], len(self.coef), self._title)
            finish = partial(output, self.outputs)
            return predict_lazily(X, self.coef, self.intercept, offset, finish)
        dataset = open_features(X, offset, self.budget)
        margins = all_margins(*self._aligned(dataset), self.intercept, self._memory)
        return output(self.outputs, margins)

    def labelled(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, missing: Any = None
    ) -> Iterator[Margins]:
        """Margins with targets. Without `y`, a table's target and weights are those of the fit."""
        given = {"target": y, "weight": sample_weight, "offset": offset}
        X, given, missing = self._as_given(X, given, missing)
        roles, sought = Roles.recorded(self.origin), Roles()
        if given["target"] is None and (is_table(X) or is_raw(X)):
            given["target"], sought = roles.by_role.get("target"), Roles(weight=roles.weight)
        if self._reads_as_table(X, missing):
            return self._labelled_tables(X, given, missing, sought)
        if given["weight"] is None and is_table(X) and sought.weight in list(X.columns):
            given["weight"] = sought.weight
        values = self._in_place(X, given)
        X, y, weight, offset = map(values.get, ("X", "target", "weight", "offset"))
        if y is None:
            X = open_with_trait(X, self.origin) or X
        classifies = self.outputs.loss.classifies
        dataset = open_labelled(X, y, weight, offset, classifies, self._memory, read_apart=True)
        return require_targets(self.stream(dataset))

    def on_tables(
        self,
        X: Any,
        given: dict[str, Any],
        missing: str | None,
        sought: Roles = Roles(),  # noqa: B008
        copy: Sequence[str] = (),
    ) -> Iterator[Margins]:
        """Margins on raw tables. `given` has a name or the values for each role, or None."""
        from dprox.models.raw import TableMargins

        asked, values = named_and_given(X, self._with_offset(given))
        return TableMargins(self, asked, sought, missing, copy).stream(X, values)

    def stream(self, dataset: Dataset) -> Iterator[Margins]:
        return stream_margins(*self._aligned(dataset), self.intercept, self._memory)

    def _as_given(self, X: Any, given: dict[str, Any], missing: Any) -> tuple[Any, Any, Any]:
        """A table that was opened in an encoding of its own must be read again, in the model's."""
        missing = None if missing is None else check_rule(missing)
        if not isinstance(X, Dataset) or X.origin is None or X.encoding == self.origin:
            return X, given, missing
        given = {role: X.origin.given.get(role) if v is None else v for role, v in given.items()}
        return X.origin.X, given, missing or X.origin.missing

    def _reads_as_table(self, X: Any, missing: str | None) -> bool:
        """Otherwise X holds the features themselves."""
        if is_raw(X):
            return True
        if not is_table(X):
            if missing not in (None, "refuse"):
                raise InputError("missing is a rule for frames and table files, and X is neither.")
            return False
        encoding = self.encoding
        if encoding is not None and not encoding.is_plain:
            return not _is_encoded(X, encoding)
        if (missing or (encoding.missing if encoding else "refuse")) != "refuse":
            return True
        return not holds_numbers(fitted_columns(X, self.names))

    def _labelled_tables(
        self, X: Any, given: dict[str, Any], missing: str | None, sought: Roles
    ) -> Iterator[Margins]:
        if given["target"] is None and "first_index" not in self.origin:
            raise InputError("The model requires y to be passed, but the target y is None.")
        batches = self.on_tables(X, given, missing, sought)
        refuses = (missing or self.origin.get("missing", "refuse")) == "refuse"
        return require_targets(batches) if refuses else batches

    def _with_offset(self, given: dict[str, Any]) -> dict[str, Any]:
        name = Roles.recorded(self.origin).offset
        return given if given.get("offset") is not None else given | {"offset": name}

    def _in_place(self, X: Any, given: dict[str, Any]) -> dict[str, Any]:
        """Of a frame, the features as "X" and the values of each role."""
        if not is_table(X):
            return given | {"X": X}
        asked, values = named_and_given(X, self._with_offset(given))
        if given["offset"] is None and asked.offset is not None and asked.offset not in X.columns:
            raise lacks_offset("X", asked.offset)
        features = X if self.names is not None else feature_columns(X, asked, Options())
        return values | role_values(X, asked) | {"X": fitted_columns(features, self.names)}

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


def _is_encoded(frame: Any, encoding: Encoding) -> bool:
    """Whether a frame holds a table's indicators and products, rather than its columns."""
    labels = list(frame.columns)
    if not any(isinstance(label, str) for label in labels):
        return not {*map(str, labels)}.issuperset(encoding.inputs) and holds_numbers(frame)
    present = set(labels)
    return not present.issuperset(encoding.inputs) and present.issuperset(encoding.feature_names)


def _for_all_rows(output: Callable[[Array], Array], batches: list[Margins]) -> Array:
    """A row that was dropped for a missing value has NaN, or None for its class."""
    if not batches:
        raise InputError("X has no rows.")
    values = output(np.concatenate([batch.values for batch in batches]))
    masks = [np.ones(len(b.values), bool) if b.kept is None else b.kept for b in batches]
    if (kept := np.concatenate(masks)).all():
        return values
    gap = np.nan if values.dtype.kind == "f" else None
    spread = np.full((len(kept), *values.shape[1:]), gap)
    spread[kept] = values
    return spread
