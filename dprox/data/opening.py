"""From whatever the user passes as X to a source or a dataset."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from dprox.data.files.mapped import open_array
from dprox.data.foreign import as_numpy, library
from dprox.data.frames import open_frame
from dprox.data.source import Dataset, Source
from dprox.data.sparse import SparseSource
from dprox.data.vectors import as_dask_array, bare, open_vector


def open_matrix(X: Any) -> Source:
    return open_features(X).matrix


def open_features(X: Any) -> Dataset:
    """X with its feature names, for prediction: no phenotype is read, or warned about."""
    return _open(X, None, labelled=False)


def open_dataset(
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    target: str | None = None,
) -> Dataset:
    """X with the vectors of its rows; those given here replace any that are stored with it.

    `target` names a column that is stored with X.
    """
    dataset = _open(X, target, labelled=y is None)
    given = {"target": y, "weight": sample_weight, "offset": offset}
    rows = dataset.matrix.shape[0]
    vectors = {role: open_vector(v, role, rows) for role, v in given.items() if v is not None}
    if dataset.labelled is not None and y is not None:
        dataset = replace(dataset, vectors={}, labelled=None)  # its weights only marked the gaps
    if dataset.labelled is not None and sample_weight is not None:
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
    if library(X) and hasattr(type(X), "columns") and not hasattr(type(X), "to_frame"):
        return open_frame(X, target)
    return bare(_open_array(X), target)


def _open_array(X: Any) -> Source:
    if isinstance(X, Source):
        return X
    if issparse(X):
        return SparseSource(X)
    if library(X) == "dask":
        from dprox.data.dask.arrays import open_dask

        return open_dask(as_dask_array(X))
    return open_array(as_numpy(X, "X"))
