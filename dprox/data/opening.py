"""From whatever the user passes as X to a source or a dataset."""

import os
from dataclasses import replace
from typing import Any

from scipy.sparse import issparse

from dprox.data.mapped import open_array
from dprox.data.source import Dataset, Source
from dprox.data.sparse import SparseSource
from dprox.data.vectors import as_numpy, library, open_vector
from dprox.errors import InputError


def open_matrix(X: Any) -> Source:
    return open_dataset(X).matrix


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
    dataset = _open(X, target)
    given = {"target": y, "weight": sample_weight, "offset": offset}
    rows = dataset.matrix.shape[0]
    vectors = {role: open_vector(v, role, rows) for role, v in given.items() if v is not None}
    return replace(dataset, vectors=dataset.vectors | vectors)


def _open(X: Any, target: str | None) -> Dataset:
    if isinstance(X, Dataset):
        return X
    if isinstance(X, str | os.PathLike):
        return _open_location(os.fspath(X), target)
    if target is not None:
        raise InputError(f"X has no named columns, so it has no target {target!r}")
    return Dataset(_open_bare(X), {})


def _open_bare(X: Any) -> Source:
    if isinstance(X, Source):
        return X
    if issparse(X):
        return SparseSource(X)
    if library(X) == "zarr":
        from dprox.data.zarr_arrays import open_zarr

        return open_zarr(X)
    if library(X) == "dask":
        from dprox.data.dask_arrays import open_dask

        return open_dask(X)
    return open_array(as_numpy(X, "X"))


def _open_location(location: str, target: str | None) -> Dataset:
    from dprox.data.store import is_store, open_store
    from dprox.data.zarr_stores import open_node

    return open_store(location) if is_store(location) else _open(open_node(location), target)
