"""Opening X and its vectors when any of them is a Dask collection."""

from typing import Any

import numpy as np

from dprox.data.dask.arrays import open_dask
from dprox.data.dask.graphs import is_frame
from dprox.data.dask.together import keep_together
from dprox.data.foreign import is_dask, is_table
from dprox.data.frames import column_names, common_dtype, dates_as_days, split_target
from dprox.data.source import Dataset
from dprox.data.vectors import PARAMETERS, bare, times_as_days

_TRANSPOSABLE = 4  # with no more chunks side by side than this, X is always swept by rows


def open_together(
    X: Any, vectors: dict[str, Any], target: str | None, memory: int, read_apart: bool
) -> tuple[Any, dict[str, Any]]:
    """X as a dataset if it is Dask's, and the vectors with Dask's as arrays of known sizes."""
    table = X if is_dask(X) and is_table(X) else None
    if table is not None:
        table, stored = split_target(table, target)
        table = dates_as_days(table)
        X = table.astype(common_dtype(table))
        vectors = vectors if stored is None else {"target": stored} | vectors
    vectors = {role: times_as_days(v, role) if is_dask(v) else v for role, v in vectors.items()}
    parts = {"X": X} | {PARAMETERS[role]: vector for role, vector in vectors.items()}
    lazy = {name: _without_nullables(part) for name, part in parts.items() if is_dask(part)}
    others = {name: part for name, part in parts.items() if name not in lazy}
    by_columns = is_dask(X) and not is_frame(X) and X.numblocks[-1] > _TRANSPOSABLE
    parts |= keep_together(lazy, others, memory, read_apart or by_columns)
    if table is not None:
        X = Dataset(
            open_dask(parts["X"]), {}, column_names(table), frame_labels=list(table.columns)
        )
    elif is_dask(X):
        X = bare(open_dask(parts["X"]), target)
    return X, {role: parts[PARAMETERS[role]] for role in vectors}


def _without_nullables(values: Any) -> Any:
    """Nullable numbers become floats: Dask would make objects of them."""
    if not is_frame(values):
        return values
    types = values.dtypes if values.ndim == 2 else [values.dtype]
    nullable = any(not isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in types)
    return values.astype(np.float64) if nullable else values
