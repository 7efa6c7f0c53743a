"""From whatever the user passes as X to a source or a dataset."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from dprox.data.files.mapped import open_array
from dprox.data.foreign import as_numpy, is_dask, is_table, library
from dprox.data.frames import open_frame
from dprox.data.source import Dataset, Source
from dprox.data.sparse import SparseSource
from dprox.data.tall import sparse_by_rows_if_tall
from dprox.data.vectors import bare, open_vector

_MEMORY = 2**28  # for computing a Dask graph, unless the caller has a budget


def open_matrix(X: Any) -> Source:
    return open_features(X).matrix


def open_features(X: Any, offset: Any = None, memory: int = _MEMORY) -> Dataset:
    """X with its feature names, for prediction: no phenotype is read, or warned about."""
    return _open_with(X, {"offset": offset}, None, False, memory, read_apart=False)


def open_dataset(
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    target: str | None = None,
    fold_labels: Any = None,
    folds: Any = None,
    groups: Any = None,
    memory: int = _MEMORY,
    read_apart: bool = False,
) -> Dataset:
    """X with the vectors of its rows; those given here replace any that are stored with it.

    `target` names a column that is stored with X. `read_apart` says that the vectors will also be
    read on their own, outside the passes over X.
    """
    given = {"target": y, "weight": sample_weight, "offset": offset, "part": fold_labels}
    given |= {"folds": folds, "groups": groups}
    return _open_with(X, given, target, y is None, memory, read_apart)


def _open_with(
    X: Any, given: dict[str, Any], target: str | None, labelled: bool, memory: int, read_apart: bool
) -> Dataset:
    given = {role: values for role, values in given.items() if values is not None}
    if any(map(is_dask, [X, *given.values()])):
        from dprox.data.dask.opening import open_together

        X, given = open_together(X, given, target, memory, read_apart)
    dataset = _open(X, target, labelled)
    rows = dataset.matrix.shape[0]
    vectors = {role: open_vector(values, role, rows) for role, values in given.items()}
    for role, field in ("part", "fold_labels"), ("folds", "folds"), ("groups", "groups"):
        if role in vectors:
            dataset = replace(dataset, **{field: vectors.pop(role)})  # type: ignore[arg-type]
    if dataset.labelled is not None and "target" in vectors:
        dataset = replace(dataset, vectors={}, labelled=None)  # its weights only marked the gaps
    if dataset.labelled is not None and "weight" in vectors:
        vectors["weight"] = np.where(dataset.labelled, vectors["weight"][:], 0)
    return replace(dataset, vectors=dataset.vectors | vectors)


def _open(X: Any, target: str | None, labelled: bool) -> Dataset:
    """Each library is imported only for its own kind of input."""
    if isinstance(X, Dataset):
        return X
    if isinstance(X, str | os.PathLike):
        from dprox.data.locations import open_location

        return open_location(os.fspath(X), target, labelled)
    if library(X) == "zarr":
        from dprox.data.locations import open_zarr_node

        return open_zarr_node(X, target)
    if is_table(X):
        return open_frame(X, target)
    return bare(_open_array(X), target)


def _open_array(X: Any) -> Source:
    if isinstance(X, Source):
        return X
    if issparse(X):
        return sparse_by_rows_if_tall(SparseSource(X))
    return open_array(as_numpy(X, "X"))
