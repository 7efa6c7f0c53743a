"""Predictions for a Dask array, as a Dask array. Runs on workers too."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.data.dask.chunks import is_sparse
from dprox.data.dask.together import share_graph
from dprox.data.foreign import as_numpy, is_dask
from dprox.data.layout import tile_dtype
from dprox.errors import InputError
from dprox.models.prediction.margins import (
    add_offset,
    block_margins,
    check_offset_shape,
    require_finite,
)


def predict_lazily(
    X: da.Array, coef: Array, intercept: Array, offset: Any, output: Callable[[Array], Array]
) -> da.Array:
    """`output(X @ coef + intercept + offset)`, in X's row chunks; nothing is computed."""
    if is_dask(offset):
        shared = share_graph({"X": X, "offset": offset})
        X, offset = shared["X"], shared["offset"]
    width = coef.shape[1]
    products = da.blockwise(
        _product, "ijk",
        X, "ij",
        da.from_array(coef, chunks=(X.chunks[1], width)), "jk",
        _starts(X.chunks[0]), "i",
        _starts(X.chunks[1]), "j",
        adjust_chunks={"i": X.chunks[0], "j": 1}, align_arrays=False, meta=np.empty((0, 0, 0)),
    )  # fmt: skip
    margins = products.sum(axis=1) + intercept
    if offset is not None:
        offset = np.full((1, 1), offset) if np.isscalar(offset) else _chunked_like(X, offset)
        check_offset_shape(offset.shape, width)
        margins = margins.map_blocks(add_offset, offset, meta=np.empty((0, 0)))
    sample = output(np.zeros((1, width)))
    return margins.map_blocks(
        output,
        chunks=(X.chunks[0], *sample.shape[1:]),
        drop_axis=[1] if sample.ndim == 1 else [],
        meta=sample[:0],
    )


def _starts(chunks: tuple[float, ...]) -> da.Array:
    """Where each chunk begins; NaN after one of unknown size."""
    return da.from_array(np.cumsum([0.0, *chunks[:-1]]), chunks=1)


def _product(block: Any, coef: Array, first_row: Array, first_column: Array) -> Array:
    block = csr_array(block.tocsr()) if is_sparse(block) else as_numpy(block, "A chunk of X")
    block = block.astype(tile_dtype(block.dtype), copy=False)
    require_finite(block, first_row[0], int(first_column[0]))
    used = np.flatnonzero(coef.any(axis=1))
    return block_margins(block[:, used], coef[used])[:, None, :]


def _chunked_like(X: da.Array, offset: Any) -> da.Array:
    """The offset as columns, in X's row chunks."""
    offset = da.asarray(offset)
    offset = offset[:, None] if offset.ndim == 1 else offset
    lengths = X.shape[0], offset.shape[0]
    if np.isnan(lengths).all() and X.numblocks[0] == offset.numblocks[0]:
        return offset
    if lengths[0] != lengths[1]:
        remedy = "; call compute_chunk_sizes()" if np.isnan(lengths).any() else ""
        raise InputError(f"X has {lengths[0]} rows, but offset has {lengths[1]}{remedy}.")
    return offset.rechunk((X.chunks[0], -1))
