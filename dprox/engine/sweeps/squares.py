"""Sums of squares and cross products on one tile, taken about a rough centre of each column."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.data.source import Tile
from dprox.engine.sweeps import kernels, kernels_sparse
from dprox.engine.sweeps.tiles import Columns, arrays

HEAD_ROWS = 5  # from which a rough centre is taken


def centred(
    tile: Array, rows: Array, weight: Array, lead: Array, columns: Columns, shift: Array, dtype: Any
) -> Array:
    """`sqrt(weight) * [lead, tile[:, columns] - shift]` on these rows of a dense tile."""
    out = np.empty((len(rows), lead.shape[1] + len(columns)), dtype)
    kernels.gather_centred(tile, rows, weight, lead, columns.indices, shift, out)
    return out


class Scatterer:
    """Sums the weighted products of `z = [lead, tile[:, columns] - shift]` with `z[known:]`."""

    def __init__(self, columns: Columns, shift: Array, known: int, single: bool = False) -> None:
        self._columns = columns
        self._shift = shift
        self._known = known
        self._blas_type = np.float32 if single else np.float64

    def add(self, tile: Tile, lead: Array, groups: list[tuple[Array, Array]], out: Array) -> None:
        """Add each group, given as its rows and all rows' weights, to its own matrix in `out`."""
        known = self._known
        if not isinstance(tile, np.ndarray):
            picked = tile if self._columns.whole else self._columns.gather(tile)
            stored = arrays(subtract_shift(picked, self._shift))
            for (rows, weight), sums in zip(groups, out, strict=True):
                kernels_sparse.add_half_scatter(stored, rows, weight, lead, known, sums)
            return
        for (rows, weight), sums in zip(groups, out, strict=True):
            z = centred(tile, rows, weight, lead, self._columns, self._shift, self._blas_type)
            new = z[:, known:]
            sums[:, known:] += new.T @ new
            if known:
                sums[:, :known] += new.T @ z[:, :known]

    def complete(self, out: Array, sparse: bool) -> Array:
        """The finished matrices: sparse tiles leave pairs on either side of the diagonal."""
        if sparse:
            for square in out[:, :, self._known :]:
                square += square.T
                square[np.diag_indices(len(square))] /= 2
        return out


class MomentSums:
    """Per part, the weighted sums of each column less its shift, and of the square of that."""

    def __init__(self, shift: Array, sparse: bool) -> None:
        self._shift = shift
        self._sparse = sparse

    def zeros(self, n_parts: int) -> Array:
        """Somewhere to add to: the fields of `Moments` after the shift, each parts x columns."""
        if self._sparse:
            return np.zeros((n_parts, len(self._shift), 3)).transpose(2, 0, 1)
        return np.zeros((2, n_parts, len(self._shift)))

    def add(self, tile: Tile, weight: Array, part: Array, out: Array) -> None:
        if isinstance(tile, np.ndarray):
            for label in range(out.shape[1]):
                rows = np.flatnonzero(part == label)
                kernels.add_moments(tile, rows, weight, self._shift, out[0, label], out[1, label])
        else:
            stored = arrays(subtract_shift(tile, self._shift) if self._shifted else tile)
            kernels_sparse.add_moments(stored, weight, part, out.transpose(1, 2, 0))

    @cached_property
    def _shifted(self) -> bool:
        return bool(self._shift.any())


def line_moments(tile: Tile, weight: Array, part: Array, n_parts: int) -> Array:
    """For each line of a transposed tile, a shift and then the sums that `MomentSums` takes."""
    n_sums = 2 if isinstance(tile, np.ndarray) else 3
    out = np.zeros((1 + n_sums * n_parts, tile.shape[0]))
    shift, sums = out[0], out[1:].reshape(n_sums, n_parts, -1)
    head = head_rows(weight)
    if isinstance(tile, np.ndarray):
        shift[:] = rough_centre(tile[:, head].T)
        weights = weight * (part == np.arange(n_parts)[:, None])
        kernels.line_moments(tile, weights, shift, *sums)
    else:
        full = np.flatnonzero(np.diff(tile.indptr) == len(weight))
        if len(full):
            shift[full] = rough_centre(csr_array(tile[full][:, head].T))
        kernels_sparse.line_moments(arrays(tile), weight, part, shift, sums)
    return out


def head_rows(weight: Array) -> Array:
    """A few rows with weight, well apart: a run of stray values must not become the centre."""
    rows = np.flatnonzero(weight)
    return rows[:: max(len(rows) // HEAD_ROWS, 1)][:HEAD_ROWS]


def rough_centre(head: Tile) -> Array:
    """Each column's median over a few rows: one of its own values, so constants vanish exactly.

    A shift fills a sparse column in, so there only a column that is far from zero gets one.
    """
    if isinstance(head, np.ndarray):
        return np.sort(head.T, axis=1)[:, len(head) // 2].astype(np.float64)
    centre = np.zeros(head.shape[1])
    columns, counts = np.unique(head.indices, return_counts=True)
    full = columns[counts == head.shape[0]]
    values = head[:, full].toarray().astype(np.float64)
    middle, spread = rough_centre(values), np.ptp(values, axis=0)
    centre[full] = np.where((np.abs(middle) > 100 * spread) & (np.abs(middle) != 1), middle, 0)
    return centre


def subtract_shift(tile: csr_array, shift: Array) -> csr_array:
    if not shift.any():
        return tile
    return tile - csr_array(np.ones((tile.shape[0], 1))) @ csr_array(shift[None])
