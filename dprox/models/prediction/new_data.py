"""How a model reads new data: as the features themselves, or as a table that it must encode."""

import weakref
from functools import cached_property
from typing import Any

from dprox.arrays import Array
from dprox.data.foreign import is_dask, is_table
from dprox.data.matrices.frames import feature_columns, holds_numbers, open_frame, role_values
from dprox.data.opening import is_raw, named_and_given
from dprox.data.roles import Roles
from dprox.data.source import Dataset
from dprox.data.tables.encoding import Encoding
from dprox.data.tables.options import TableOptions, check_rule
from dprox.errors import InputError
from dprox.models.prediction.columns import fitted_columns

NO_RULE = (
    "missing is a rule for frames and table files, and X is neither. "
    "For a model of named genotypes or of normalised counts, 'mean' fills in absent columns."
)
# For each model by its id: its `encoding_`, and that with its lookups built. Building them takes
# far longer than a prediction, and scikit-learn forbids a prediction to leave them on the model.
_ENCODINGS: dict[int, tuple[Any, Encoding]] = {}


def table_encoding(model: Any) -> Encoding | None:
    """That of the table which the model was fitted on."""
    saved, key = getattr(model, "encoding_", None), id(model)
    if saved is None or saved.get("kind") != "table":
        return None
    if key not in _ENCODINGS:
        weakref.finalize(model, _ENCODINGS.pop, key, None)
    if key not in _ENCODINGS or _ENCODINGS[key][0] is not saved:
        encoding = Encoding.from_json(saved)
        if len(encoding.terms) != model.n_features_in_:
            raise InputError("The model is damaged: its encoding does not fit its coefficients.")
        _ENCODINGS[key] = saved, encoding
    return _ENCODINGS[key][1]


def knows_absent_columns(model: Any) -> bool:
    """Whether it has means for variants or genes that new data lacks."""
    return hasattr(model, "variant_sites_") or hasattr(model, "gene_shares_")


class NewData:
    """X, with a column's name, the values or None for each role that is `given`.

    `missing` replaces the fit's rule. Where a table has no `given` target, its target and its
    weights are sought under the names that they had in the fit.
    """

    def __init__(self, model: Any, X: Any, given: dict[str, Any], missing: str | None) -> None:
        saved = getattr(model, "encoding_", None) or {}
        if isinstance(X, Dataset) and X.origin is not None and X.encoding != saved:
            # It was opened in an encoding of its own, so it must be read again in the model's.
            given = {k: X.origin.given.get(k) if v is None else v for k, v in given.items()}
            X, missing = X.origin.X, missing or X.origin.missing
        self.model, self.X, self.given, self.fitted = model, X, given, Roles.recorded(saved)
        self.names: Array | None = getattr(model, "feature_names_in_", None)
        self.rule = check_rule(missing or saved.get("missing", "refuse"))
        for_absent = missing == "mean" and knows_absent_columns(model)
        if missing not in (None, "refuse") and not (is_table(X) or is_raw(X) or for_absent):
            raise InputError(NO_RULE)

    def needs_encoding(self) -> bool:
        if is_raw(self.X) or not is_table(self.X):
            return is_raw(self.X)
        encoding = table_encoding(self.model)
        if encoding is not None and not encoding.is_plain:
            return not (_is_encoded(self.X, encoding) and holds_numbers(self._features))
        return self.rule != "refuse" or not holds_numbers(self._features)

    def roles(self) -> tuple[Roles, Roles, dict[str, Any]]:
        """The columns that the table must have, those that it may have, and the given values."""
        given, sought = self.given, Roles()
        if given.get("offset") is None:
            given = given | {"offset": self.fitted.offset}
        if "target" in given and given["target"] is None:
            given = given | {"target": self.fitted.by_role.get("target")}
            sought = Roles(weight=self.fitted.weight)
        asked, values = named_and_given(self.X, given)
        return asked, sought, values

    def in_place(self) -> tuple[Any, dict[str, Any]]:
        """The features and the values of each role, if X does not need encoding."""
        if not is_table(X := self.X):
            return X, self.given
        asked, sought, values = self.roles()
        if asked.offset == self.fitted.offset is not None and asked.offset not in X.columns:
            raise lacks_offset("X", str(asked.offset))
        if sought.weight is not None and sought.weight in X.columns:
            values = role_values(X, sought) | values
        # Dask's features are opened together with their vectors.
        features = self._features if is_dask(X) else open_frame(self._features)
        return features, values | role_values(X, asked)

    @cached_property
    def _features(self) -> Any:
        if self.names is None:
            return feature_columns(self.X, self.roles()[0], TableOptions())
        return fitted_columns(self.X, self.names)


def lacks_offset(data: str, name: str) -> InputError:
    return InputError(
        f"{data} has no column {name!r}, the model's offset. Add it, name another with --offset, "
        "or in Python pass offset=0."
    )


def require_same_pools(saved: dict[str, Any], dataset: Dataset) -> None:
    """Indicators are matched by name, but a pool means other levels in another table."""
    own = (dataset.encoding or {}).get("levels")
    if own is not None and saved.get("min_count", 1) > 1 and own != saved["levels"]:
        raise InputError("The store has other levels than the model pools. Predict from its table.")


def _is_encoded(frame: Any, encoding: Encoding) -> bool:
    """Whether a frame holds a table's indicators and products, rather than its columns."""
    labels = list(frame.columns)
    if not any(isinstance(label, str) for label in labels):
        return not {*map(str, labels)}.issuperset(encoding.inputs)
    present = set(labels)
    return not present.issuperset(encoding.inputs) and present.issuperset(encoding.feature_names)
