"""A model's selected features, ranked by what one standard deviation of each does to the margin."""

from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.data.roles import Roles
from dprox.models.fitted import Fitted, by_column


class Selected(NamedTuple):
    """The features with a coefficient, strongest first. Tables have a column per class or task."""

    columns: Array
    names: list[str]
    values: Array
    effects: Array  # NaN for a model of release 0.1, which is ranked by its values


def selected(model: Fitted) -> Selected:
    table = by_column(model)[0]
    columns = np.flatnonzero(table.any(axis=1))
    values, known = table[columns], hasattr(model, "deviations_")
    effects = values * (model.deviations_[columns, None] if known else np.nan)
    order = np.argsort(-np.abs(effects if known else values).max(axis=1), kind="stable")
    names = [feature_name(model, column) for column in columns[order].tolist()]
    return Selected(columns[order], names, values[order], effects[order])


def markers(chosen: Selected) -> Array:
    """The row and class of each coefficient: class by class, from the most positive effect down."""
    places = np.argwhere(chosen.values)
    strengths = np.where(np.isnan(chosen.effects), chosen.values, chosen.effects)[tuple(places.T)]
    return places[np.lexsort((-strengths, places[:, 1]))]


def feature_name(model: Fitted, column: int) -> str:
    """Unnamed columns go by their number, which for LIBSVM is the index in the file."""
    if hasattr(model, "feature_names_in_"):
        return str(model.feature_names_in_[column])
    first = (model.encoding_ or {}).get("first_index")
    return f"x{column}" if first is None else str(column + first)


def task_labels(model: Fitted) -> list[Any]:
    """The targets' names, if they were columns of a table; otherwise their numbers."""
    names, count = Roles.recorded(model.encoding_).targets, np.size(model.intercept_)
    return names if len(names) == count else list(range(count))


def coefficient_table(model: Fitted) -> dict[str, Array]:
    """A row for each coefficient that is not zero, as columns that data frames accept."""
    _, names, values, effects = selected(model)
    rows, outputs = np.nonzero(values)
    table = {"name": np.array(names, dtype=str)[rows]}
    if values.shape[1] > 1:
        if hasattr(model, "classes_"):
            table["class"] = model.classes_[outputs]
        else:
            table["task"] = np.array(task_labels(model))[outputs]
    return table | {"value": values[rows, outputs], "effect": effects[rows, outputs]}
