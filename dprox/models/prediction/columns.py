"""Matching the columns of new data to a model's: by name if both have names, else by position."""

from collections import Counter
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.source import Dataset
from dprox.errors import InputError


def fitted_columns(X: Any, names: Array | None) -> Any:
    """Of a data frame, the fitted columns alone: the others may hold anything."""
    present = list(getattr(X, "columns", ()))
    if names is None or not _are_names(present) or present == list(names):
        return X
    _positions(names, np.array(present, dtype=object))
    return X[list(names)]


def _are_names(columns: list[Any]) -> bool:
    return any(isinstance(column, str) for column in columns)


def align(coef: Array, names: Array | None, dataset: Dataset, model: str) -> Array:
    """`coef`, one row per fitted column, rearranged to one row per column of the dataset."""
    n_columns, present = dataset.matrix.shape[1], dataset.feature_names
    if names is None or present is None or np.array_equal(names, present):
        check_column_count(n_columns, len(coef), model)
        return coef
    aligned = np.zeros((n_columns, coef.shape[1]))
    aligned[_positions(names, present)] = coef
    return aligned


def check_column_count(found: int, fitted: int, model: str) -> None:
    if found != fitted:
        raise InputError(
            f"X has {found} features, but {model} is expecting {fitted} features as input."
        )


def _positions(names: Array, present: Array) -> list[int]:
    fitted, found = Counter(names.tolist()), Counter(present.tolist())
    for name, times in fitted.items():
        if name not in found:
            raise InputError(f"The data lacks the column {name!r}, which the model was fitted on.")
        if times > 1 or found[name] > 1:
            raise InputError(f"Columns cannot be matched by name: several are called {name!r}.")
    position = {name: index for index, name in enumerate(present.tolist())}
    return [position[name] for name in fitted]
