"""Targets, weights and offsets, in whatever form they are given, and the record of the target."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from dprox.arrays import Array
from dprox.data.foreign import as_numpy, collected, is_dask, is_table, library
from dprox.data.source import Dataset, Source, Vector
from dprox.errors import InputError

PARAMETERS = {"target": "y", "weight": "sample_weight", "offset": "offset", "part": "cv"}
PARAMETERS |= {"folds": "folds", "groups": "groups"}
LABELS = ("part", "folds", "groups")
TRAIT, FAM = "trait", "fam"  # kinds of encoding: a named column, and a fam file's phenotype


def open_vector(values: Any, role: str, rows: int | None) -> Vector:
    """One value per row. Zarr and Dask arrays stay where they are; a single column is flattened."""
    name = PARAMETERS[role]
    if role in ("weight", "offset") and np.isscalar(values):
        return np.broadcast_to(np.asarray(values), rows or 0)
    vector = _as_array(values, role)
    if isinstance(vector, np.ndarray):
        vector = times_as_days(vector, role)
    if len(vector.shape) == 2 and vector.shape[1] == 1:
        vector = vector[:, 0] if isinstance(vector, np.ndarray) else _OnlyColumn(vector)
    if not 1 <= len(vector.shape) <= (2 if role in ("target", "offset") else 1):
        raise InputError(f"{name} should be a 1d array, got an array of shape {vector.shape}")
    if rows is not None and vector.shape[0] != rows:
        raise InputError(
            "Found input variables with inconsistent numbers of samples: "
            f"X has {rows} rows and {name} has {vector.shape[0]}"
        )
    require_plain(vector.dtype, name)
    return vector


def require_plain(dtype: np.dtype, name: str) -> None:
    """Refuse the types whose values are neither real numbers nor labels."""
    if dtype.names:
        survival = " A survival target is two columns: the time first, and then the event."
        raise InputError(
            f"{name} is a structured array, with the fields {', '.join(dtype.names)}. "
            "Give a plain array." + survival * (name == "y")
        )
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} must hold real numbers")


def stack_columns(columns: Iterable[Any], role: str) -> Array:
    """Each is converted on its own, since a frame would give them all one type first."""
    arrays = [times_as_days(np.asarray(column), role) for column in columns]
    if any(array.ndim > 1 for array in arrays):
        raise InputError(f"{PARAMETERS[role]} has a nested column. Each must hold single values.")
    return np.column_stack(arrays)


def dask_numbers(frame: Any, role: str) -> Any:
    """A Dask frame as floats, with its dates and durations in days."""
    frame = frame.rename(columns=str)
    days = {name: times_as_days(frame[name], role) for name in frame.columns}
    return frame.assign(**days).astype(np.float64)


def times_as_days(values: Any, role: str) -> Any:
    """Dates and durations as in a table: their bare counts would depend on the type's unit."""
    dtype = getattr(values, "dtype", None)
    if role in LABELS or not isinstance(dtype, np.dtype) or dtype.kind not in "Mm":
        return values
    spans = values - np.datetime64("1970-01-01") if dtype.kind == "M" else values
    return spans / np.timedelta64(1, "D")


def matrix_only(matrix: Source, target: str | None) -> Dataset:
    """A matrix that comes with no traits."""
    if target is not None:
        raise InputError(f"X has no named columns, so it has no target {target!r}")
    return Dataset(matrix, {})


def with_target(dataset: Dataset, values: Array, present: Array, name: str) -> Dataset:
    """Samples without a value keep their row, so that they can be predicted, at weight zero."""
    dataset, rows = without_target(dataset), dataset.matrix.shape[0]
    if len(values) != rows:
        raise InputError(f"{name} has {len(values)} values for {rows} samples")
    if present.all():
        return dataset.with_vectors({"target": values})
    if not present.any():
        raise InputError(f"{name} has no value for any sample")
    absent = rows - np.count_nonzero(present)
    message = f"{absent} of {rows} samples have no value in {name}: fits and scores leave them out"
    warnings.warn(message, stacklevel=2)
    target = values[np.where(present, np.arange(rows), present.argmax())]
    given = dataset.vectors.get("weight")
    weight = np.where(present, 1.0 if given is None else given[:], 0)
    vectors = dataset.vectors | {"target": target, "weight": weight}
    return replace(dataset, vectors=vectors, labelled=present, given_weight=given)


def without_target(dataset: Dataset) -> Dataset:
    """Also without the weights that marked the target's gaps, and the record of its event."""
    if dataset.has_event:
        record = {key: value for key, value in (dataset.encoding or {}).items() if key != "event"}
        dataset = replace(dataset, encoding=record)
    vectors = {role: v for role, v in dataset.vectors.items() if role != "target"}
    if dataset.labelled is not None:
        vectors.pop("weight")
        vectors |= {} if dataset.given_weight is None else {"weight": dataset.given_weight}
    return replace(dataset, vectors=vectors, labelled=None, given_weight=None)


def with_trait_name(
    dataset: Dataset, name: str, lookups: list[str] | None = None, **coding: Any
) -> Dataset:
    """Records which stored trait is the target, so that a model can find it again.

    `lookups` are the targets, in order of preference, that give this trait in other data.
    `coding` says how its values were read, so that those of other data are read alike.
    """
    lookups = [name] if lookups is None else lookups
    return with_record(dataset, kind=TRAIT, target=name, lookups=lookups, **coding)


def with_record(dataset: Dataset, **record: Any) -> Dataset:
    """A new record of the target. The name of an offset stays."""
    offset = (dataset.encoding or {}).get("offset")
    return replace(dataset, encoding=record | ({"offset": offset} if offset else {}) or None)


def without_trait_name(dataset: Dataset) -> Dataset:
    """For a dataset whose target the caller has replaced."""
    named = (dataset.encoding or {}).get("kind") in (TRAIT, FAM)
    return with_record(dataset) if named else dataset


class _OnlyColumn:
    def __init__(self, matrix: Any) -> None:
        self._matrix, self.shape, self.dtype = matrix, matrix.shape[:1], matrix.dtype

    def __getitem__(self, rows: slice) -> Any:
        return np.asarray(self._matrix[rows])[:, 0]


def _as_array(values: Any, role: str) -> Any:
    name = PARAMETERS[role]
    if library(values) == "zarr":
        from dprox.data.zarr.stored import StoredArray

        return StoredArray(values)
    if is_dask(values):
        from dprox.data.dask.arrays import open_dask_vector

        return open_dask_vector(values[:, 0] if values.shape[1:] == (1,) else values)
    if issparse(values):
        raise InputError(f"Sparse data was passed for {name}, but dense data is required")
    values = collected(values, name)
    if is_table(values) and values.shape[1] > 1:
        columns = values if library(values) == "polars" else (c for _, c in values.items())
        return stack_columns(columns, role)
    return as_numpy(values, name)
