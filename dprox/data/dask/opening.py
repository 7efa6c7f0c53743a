"""Opening X and its vectors when any of them is a Dask collection."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dprox.data.dask.arrays import open_dask
from dprox.data.dask.graphs import is_frame
from dprox.data.dask.together import keep_together
from dprox.data.foreign import is_dask, is_table
from dprox.data.matrices.frames import column_names, common_dtype
from dprox.data.source import Dataset
from dprox.data.vectors import LABELS, PARAMETERS, dask_numbers, times_as_days

_TRANSPOSABLE = 4  # with no more chunks side by side than this, X is always swept by rows


def open_together(
    X: Any, vectors: Mapping[str, Any], memory: int, read_apart: bool
) -> tuple[Any, dict[str, Any]]:
    """X as a dataset or source if it is Dask's, and the vectors with Dask's as known arrays."""
    if not is_dask(X):
        return as_arrays(X, vectors, memory, read_apart)
    if not is_table(X):
        by_columns = not is_frame(X) and X.numblocks[-1] > _TRANSPOSABLE
        array, vectors = as_arrays(X, vectors, memory, read_apart or by_columns)
        return open_dask(array), vectors
    array, vectors = as_arrays(X.astype(common_dtype(X)), vectors, memory, read_apart)
    return Dataset(open_dask(array), {}, column_names(X), frame_labels=list(X.columns)), vectors


def as_arrays(
    X: Any, vectors: Mapping[str, Any], memory: int, read_apart: bool
) -> tuple[Any, dict[str, Any]]:
    """Those of them that are Dask's, as arrays of known sizes whose rows match."""
    vectors = {role: _in_days(v, role) if is_dask(v) else v for role, v in vectors.items()}
    parts = {"X": X} | {PARAMETERS[role]: vector for role, vector in vectors.items()}
    lazy = {name: _without_nullables(part) for name, part in parts.items() if is_dask(part)}
    others = {name: part for name, part in parts.items() if name not in lazy}
    parts |= keep_together(lazy, others, memory, read_apart)
    return parts["X"], {role: parts[PARAMETERS[role]] for role in vectors}


def _in_days(values: Any, role: str) -> Any:
    if is_table(values) and role not in LABELS and any(t.kind in "Mm" for t in values.dtypes):
        return dask_numbers(values, role)
    return times_as_days(values, role)


def _without_nullables(values: Any) -> Any:
    """Nullable numbers become floats: Dask would make objects of them."""
    if not is_frame(values):
        return values
    types = values.dtypes if values.ndim == 2 else [values.dtype]
    nullable = any(not isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in types)
    return values.astype(np.float64) if nullable else values
