"""Counts that become `log(1 + 10,000 * count / the cell's total)` as they are read."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.data.layout import SMALL_BYTES, digest
from dprox.data.source import Dataset, Matrix, Source
from dprox.errors import InputError
from dprox.tiles.dense import DenseTile
from dprox.tiles.sparse import SparseTile, csr_tile

TOTAL = 1e4  # Seurat's scale factor, and the usual one in Scanpy
_LARGEST_LOGARITHM = 20.0  # even of counts per million, in base 2
_SMALL_COUNTS = 16  # nearly all are below this, so each cell takes their logarithms once
_RUNS = 32  # from all over a file, whose cells may be sorted by type
_WHERE = "Name a matrix of counts, as in FILE/layers/counts or FILE/raw/X"


def log_normalized(dataset: Dataset, counted: Array | None = None) -> Dataset:
    """`counted` is each column's weight in a cell's total; by default 1."""
    if dataset.normalized_over is not None:
        return dataset
    matrix, names = dataset.matrix, dataset.feature_names
    is_table = (dataset.encoding or {}).get("kind") == "table"
    if is_table or matrix.tile_type not in (DenseTile, SparseTile):
        raise InputError("--log-normalize is for a matrix of counts, not a table file or genotypes")
    _require_counts(matrix)
    genes = np.arange(matrix.shape[1]) if names is None else names
    normalized = LogNormalized(matrix, counted)
    shares = normalized.gene_shares()
    return replace(dataset, matrix=normalized, normalized_over=genes, gene_shares=shares)


class LogNormalized(Source):
    """In float32. Counts that are stored by genes take one pass, now, for the cells' totals."""

    def __init__(self, counts: Source, counted: Array | None = None) -> None:
        self.counts, self._counted = counts, counted
        self.shape, self.bounds, self.sparse = counts.shape, counts.bounds, counts.sparse
        self.transposed, self.reoriented = counts.transposed, counts.reoriented
        self.resident, self.remote = counts.resident, counts.remote
        self.granule, self.read_bytes = counts.granule, counts.read_bytes
        self.dtype, index_bytes = np.dtype(np.float32), 4 * counts.sparse
        self.nbytes = counts.nbytes * (4 + index_bytes) // (counts.dtype.itemsize + index_bytes)
        self._scales = self._gene_sums = None
        if counts.transposed:
            totals, self._gene_sums = self._sums_by_genes()
            self._scales = _scales(totals)

    def gene_shares(self) -> Array:
        """Each gene's part of the counts. Cells that are stored by rows are sampled, in runs."""
        if (sums := self._gene_sums) is None:
            n_cells, length = self.shape[0], _few_lines(self.counts) // 4 + 1
            starts = range(0, n_cells, max(-(-n_cells // _RUNS), length))
            runs = (self.counts.take(np.arange(at, min(at + length, n_cells))) for at in starts)
            sums = np.sum([cells.sum(axis=0, dtype=np.float64) for cells in runs], axis=0)
        return np.asarray(sums / (sums.sum() or 1), np.float32)

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Matrix]:
        return map(self._normalized, self.counts.tiles(start, stop, size))

    def take(self, lines: Array) -> Matrix:
        return self._normalized(self.counts.take(lines))

    def for_budget(self, memory: int) -> Source:
        counts = self.counts.for_budget(memory)
        return self if counts is self.counts else LogNormalized(counts, self._counted)

    def prefetch(self, start: int, stop: int) -> None:
        self.counts.prefetch(start, stop)

    def describe(self) -> dict[str, Any]:
        return self.counts.describe() | {"log_normalized": True}

    def fingerprint(self) -> str:
        return digest(self.counts.fingerprint(), TOTAL, self._counted)

    def _normalized(self, lines: Matrix) -> Matrix:
        _require_no_negative(lines)
        scales = _scales(self._totals(lines)) if self._scales is None else self._scales
        if isinstance(lines, np.ndarray):
            scaled = lines * (scales if self.transposed else scales[:, None])
            return np.log1p(scaled, out=scaled).astype(np.float32)
        if self.transposed:
            values = np.log1p(lines.data * scales[lines.indices]).astype(np.float32)
        else:
            values = _logarithms(lines.data, lines.indptr, scales)
        return csr_tile(values, lines.indices, lines.indptr, lines.shape[1])

    def _totals(self, cells: Matrix) -> Array:
        if self._counted is not None:
            return np.asarray(cells @ self._counted.astype(np.float64))
        if isinstance(cells, np.ndarray):
            return cells.sum(axis=1, dtype=np.float64)
        totals: Array = _row_sums(cells.data, cells.indptr)
        return totals

    def _sums_by_genes(self) -> tuple[Array, Array]:
        """The cells' totals, and the genes'."""
        totals, sums, done, n_genes = np.zeros(self.shape[0]), [], 0, self.shape[1]
        weights = np.ones(n_genes) if self._counted is None else self._counted.astype(np.float64)
        for genes in self.counts.tiles(0, n_genes, _few_lines(self.counts)):
            totals += weights[done : done + genes.shape[0]] @ genes
            sums.append(genes.sum(axis=1, dtype=np.float64))
            done += genes.shape[0]
        return totals, np.concatenate(sums)


def _scales(totals: Array) -> Array:
    """A cell without counts stays at zero."""
    return TOTAL / np.where(totals > 0, totals, np.inf)


def _few_lines(source: Source) -> int:
    return max(4 * SMALL_BYTES * int(source.bounds[-1]) // source.nbytes, 1)


def _values(lines: Matrix) -> Array:
    return lines.data if isinstance(lines, csr_array) else lines


def _require_no_negative(lines: Matrix) -> None:
    if (least := _values(lines).min(initial=0)) < 0:
        raise InputError(f"Only counts can be log-normalised, but X holds {least:.3g}. {_WHERE}")


def _require_counts(source: Source) -> None:
    """Estimated counts may have fractions too, but some of them are far above any logarithm."""
    lines = int(source.bounds[-1])
    first = source.take(np.arange(min(_few_lines(source), lines)))
    _require_no_negative(first)
    values = _values(first)
    if values.max(initial=0) < _LARGEST_LOGARITHM and np.count_nonzero(values % 1) > (
        np.count_nonzero(values) / 2
    ):
        raise InputError(
            f"X is to be log-normalised, but seems to be so already: it holds fractions, and none "
            f"above {values.max():.3g}. {_WHERE}"
        )


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _row_sums(data: Array, indptr: Array) -> Array:
    sums = np.empty(len(indptr) - 1)
    for row in range(len(sums)):
        total = 0.0
        for entry in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
            total += data[entry]
        sums[row] = total
    return sums


@njit(cache=True, nogil=True)
def _logarithms(data: Array, indptr: Array, scales: Array) -> Array:
    out, known = np.empty(len(data), np.float32), np.empty(_SMALL_COUNTS, np.float32)
    for row in range(len(scales)):
        for count in range(_SMALL_COUNTS):
            known[count] = np.log1p(count * scales[row])
        for entry in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
            value = data[entry]
            if 0 <= value < _SMALL_COUNTS and value == int(value):
                out[entry] = known[np.uintp(int(value))]
            else:
                out[entry] = np.log1p(value * scales[row])
    return out
