"""Products with one tile. This is where dense and sparse part ways; nothing above can tell."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.data.source import Tile
from dprox.data.sparse import csr_tile
from dprox.engine.sweeps import kernels, kernels_sparse

FEW_VECTORS = 8  # up to here, a compiled loop for each vector beats one BLAS call
_FEW_SPARSE_VECTORS = 6  # and for sparse tiles, one loop over them all
_CACHED_COLUMNS = 2**16  # a vector this long is read at random faster than a tile is gathered
STRIP = 2048  # columns that go to BLAS at once, so that a converted copy stays in cache


def arrays(tile: csr_array) -> kernels_sparse.Csr:
    return tile.data, tile.indices, tile.indptr


def entries(tile: Tile) -> Array:
    return tile.ravel() if isinstance(tile, np.ndarray) else tile.data


class Columns:
    """Some columns, or with None all, of tiles that are `width` wide."""

    def __init__(self, indices: Array | None, width: int) -> None:
        self.width = width
        self.whole = indices is None or (len(indices) == width and (np.diff(indices) > 0).all())
        self._indices = None if self.whole else np.asarray(indices, np.intp)

    def __len__(self) -> int:
        return self.width if self._indices is None else len(self._indices)

    @cached_property
    def indices(self) -> Array:
        return np.arange(self.width) if self._indices is None else self._indices

    @cached_property
    def positions(self) -> Array:
        """For each column of the tile, its place among these, or -1."""
        positions = np.full(self.width, -1, dtype=np.int32)
        positions[self.indices] = np.arange(len(self))
        return positions

    @cached_property
    def bits(self) -> Array:
        """The same as one bit for each column, which stays in cache."""
        return np.packbits(self.positions >= 0, bitorder="little")

    def gather(self, tile: Tile, dtype: Any = None) -> Tile:
        """A copy of these columns. A dense one can be converted; a sparse one has spare room."""
        if not isinstance(tile, np.ndarray):
            return csr_tile(
                *kernels_sparse.gather(arrays(tile), self.bits, self.positions), len(self)
            )
        if self.whole:
            return tile.astype(dtype or tile.dtype)
        picked = np.empty((len(tile), len(self)), dtype or tile.dtype)
        kernels.gather(tile, self.indices, picked)
        return picked


class Multiplier:
    """`vectors @ tile[:, columns].T`, for one tile after another."""

    def __init__(self, columns: Columns, vectors: Array, single: bool = False) -> None:
        self._columns = columns
        self._vectors = np.ascontiguousarray(vectors)
        self._blas_type = np.float32 if single else np.float64
        self._nonzero = np.flatnonzero(self._vectors.any(axis=1))
        self.scattered = len(columns) < columns.width / 4  # too few to read whole rows for

    @cached_property
    def padded(self) -> Array:
        """The vectors with zeros for all the other columns."""
        if self._columns.whole:
            return self._vectors
        padded = np.zeros((len(self._vectors), self._columns.width))
        padded[:, self._columns.indices] = self._vectors
        return padded

    @cached_property
    def _interleaved(self) -> Array:
        return np.ascontiguousarray(self._vectors.T)

    @cached_property
    def _for_blas(self) -> Array:
        return self._vectors.astype(self._blas_type, copy=False)

    def __call__(self, tile: Tile) -> Array:
        if not len(self._nonzero):
            return np.zeros((len(self._vectors), tile.shape[0]))
        if not isinstance(tile, np.ndarray):
            return self._sparse(tile)
        if len(self._vectors) > FEW_VECTORS:
            return self._blas(tile)
        out = np.empty((len(self._vectors), len(tile)))
        if self.scattered:
            kernels.multiply(self._columns.gather(tile), self._vectors, out)
        else:
            kernels.multiply(tile, self.padded, out)
        return out

    def _blas(self, tile: Array) -> Array:
        if not self._columns.whole:
            tile = self._columns.gather(tile, self._blas_type)
        out = np.zeros((len(self._vectors), len(tile)))
        for strip in _strips(tile):
            out += self._for_blas[:, strip] @ tile[:, strip].astype(self._blas_type, copy=False).T
        return out

    def _sparse(self, tile: csr_array) -> Array:
        few = len(self._vectors) <= _FEW_SPARSE_VECTORS
        padded = few and self._columns.width <= _CACHED_COLUMNS
        if not (padded or self._columns.whole):
            tile = self._columns.gather(tile)
        out = np.zeros((len(self._vectors), tile.shape[0]))
        if not few:
            kernels_sparse.multiply(arrays(tile), self._interleaved, out)
            return out
        for k in self._nonzero:
            vector = self.padded[k] if padded else self._vectors[k]
            kernels_sparse.multiply_vector(arrays(tile), vector, out[k])
        return out


def zero_sums(n_vectors: int, width: int, sparse: bool, single: bool = False) -> Array:
    """Somewhere for `add_transposed` to add to, laid out as suits the tiles."""
    if sparse and n_vectors > _FEW_SPARSE_VECTORS:
        return np.zeros((width, n_vectors)).T
    return np.zeros((n_vectors, width), np.float32 if single else np.float64)


def add_transposed(tile: Tile, factors: Array, out: Array, single: bool = False) -> None:
    """`out += factors @ tile`; with `single`, many vectors are multiplied in float32."""
    if not isinstance(tile, np.ndarray):
        if len(factors) > _FEW_SPARSE_VECTORS:
            kernels_sparse.add_transposed(arrays(tile), factors, out.T)
            return
        for vector, sums in zip(factors, out, strict=True):
            kernels_sparse.add_transposed_vector(arrays(tile), vector, sums)
    elif len(factors) <= FEW_VECTORS and not single:
        kernels.add_transposed(tile, factors, out)
    else:
        factors = factors.astype(np.float32 if single else np.float64, copy=False)
        for strip in _strips(tile):
            out[:, strip] += factors @ tile[:, strip].astype(factors.dtype, copy=False)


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


HEAD_ROWS = 5  # from which a rough centre is taken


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


def first_non_finite(tile: Tile) -> tuple[int, int, float] | None:
    """The line, the place in it and the value of the first entry that is NaN or infinite."""
    values = entries(tile)
    finite = np.isfinite(values)
    if finite.all():
        return None
    entry = int(finite.argmin())
    if isinstance(tile, np.ndarray):
        return *divmod(entry, tile.shape[1]), values[entry]
    line = int(np.searchsorted(tile.indptr, entry, side="right")) - 1
    return line, int(tile.indices[entry]), values[entry]


def _strips(tile: Array) -> list[slice]:
    return [slice(start, start + STRIP) for start in range(0, tile.shape[1], STRIP)]
