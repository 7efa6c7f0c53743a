"""Reductions and jobs that bring back or keep pieces of the data, or summarise its rows."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import digest
from dprox.engine.execution.jobs import Block, Executor
from dprox.engine.reductions.gradients import BLAS_ROWS, Margins, by_point, by_row
from dprox.engine.reductions.rows import RowReader, Rows, check_labels, read_weight
from dprox.engine.reductions.statistics import NotFinite
from dprox.engine.reductions.sweep import Reduction, Totals, View, in_order, merged
from dprox.engine.reductions.weighing import weigh
from dprox.errors import InputError
from dprox.solvers.problem.design import Targets
from dprox.tiles.base import HEAD_ROWS, Tile, head_rows
from dprox.tiles.operands import Columns


class Keep(Reduction):
    """Leaves a view's columns with each block."""

    def __init__(self, columns: Columns, view: View) -> None:
        self._columns = columns
        self._view = view

    def start(self) -> Totals:
        return [], []

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        totals[0].append(tile.columns(self._columns))

    def end_block(self, totals: Totals, block: Block) -> None:
        pieces, sizes = totals
        sizes += [run.nbytes for run in self._view.keep(block, pieces)]

    def finish(self, totals: Totals) -> int:
        """The bytes kept."""
        return sum(totals[1])


class Collect(Reduction):
    """Brings back what a function makes of each tile and its rows, in the order of the rows."""

    def __init__(self, function: Callable[[Tile, Rows], object]) -> None:
        self._function = function

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        totals[0].append((rows.start, self._function(tile, rows)))

    def finish(self, totals: Totals) -> list:
        return in_order(totals[0])


def pick_columns(columns: Columns, tile: Tile, rows: Rows) -> Tile:
    return tile.columns(columns)


def pick_rows(tile: Tile, rows: Rows) -> dict[str, Array]:
    return rows.vectors()


def finite_margins(margins: Margins, tile: Tile, rows: Rows) -> Array:
    require_finite_entries(tile)
    return margins(tile, rows)


def require_finite_entries(tile: Tile) -> None:
    if tile.first_non_finite():
        raise NotFinite


def join_vectors(pieces: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


class RowSums(Reduction):
    """The weighted sums of `function(target, margin)`, as points x parts."""

    tile_rows = BLAS_ROWS

    def __init__(
        self, function: Callable[[Array, Array], Array], margins: Margins, n_parts: int
    ) -> None:
        self._function = function
        self._margins = margins
        self._shape = (margins.shape[0], n_parts)
        self.row_bytes = 8 * (4 * len(margins.vectors) + len(margins.columns))

    def start(self) -> Totals:
        return (np.zeros(self._shape),)

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        self.add_margins(totals[0], self._margins(tile, rows), rows)

    def add_margins(self, total: Array, margins: Array, rows: Rows) -> None:
        values = by_point(np.asarray(by_row(self._function, rows, margins)))
        no_slopes = np.empty((len(values), 0, values.shape[2]))
        total += weigh(values, no_slopes, rows.weight, rows.part, total)[:, :-2]


class Gathering:
    """A job whose total is one list."""

    def start(self) -> Totals:
        return ([],)

    def merge(self, earlier: Totals, later: Totals) -> Totals:
        return merged(earlier, later)


@dataclass(frozen=True)
class SummariseTargets(Gathering):
    read_rows: RowReader

    def add(self, total: Totals, block: Block) -> Totals:
        rows, n_parts = self.read_rows(block), self.read_rows.n_parts
        target = rows.net_target()
        sums = [np.bincount(rows.part, rows.weight * v, n_parts) for v in (1, *target.T)]
        counted = target[rows.weight > 0]
        extremes = counted.min(axis=0, initial=np.inf), counted.max(axis=0, initial=-np.inf)
        total[0].append((block.start, (sums, *extremes, block.start + head_rows(rows.weight))))
        return total

    def finish(self, total: Totals) -> Targets:
        sums, lowest, highest, heads = zip(*in_order(total[0]), strict=True)
        weights, *targets = np.sum(sums, axis=0)
        extremes = np.min(lowest, axis=0), np.max(highest, axis=0)
        return Targets(weights, np.transpose(targets), *extremes, np.concatenate(heads)[:HEAD_ROWS])


class CountClasses(Gathering):
    def add(self, total: Totals, block: Block) -> Totals:
        vectors = block.vectors()
        check_labels(vectors["target"], block.start)
        weight = read_weight(vectors, block.start, block.stop)
        total[0].append((block.start, self._count(vectors["target"].ravel(), weight)))
        return total

    def finish(self, total: Totals) -> tuple[Array, Array]:
        return self._count(*map(np.concatenate, zip(*in_order(total[0]), strict=True)))

    @staticmethod
    def _count(labels: Array, weight: Array) -> tuple[Array, Array]:
        try:
            classes, numbers = np.unique(labels, return_inverse=True)
        except TypeError:
            raise InputError("y mixes text and numbers: give labels of one kind") from None
        return classes, np.bincount(numbers, weight)


class DigestRows(Gathering):
    """A hash of the rows' vectors, as stored."""

    def add(self, total: Totals, block: Block) -> Totals:
        vectors = sorted(block.vectors().items())
        texts = [
            (name, v.astype("O").tolist() if v.dtype.kind in "OT" else v) for name, v in vectors
        ]
        total[0].append((block.start, digest(*chain.from_iterable(texts))))
        return total

    def finish(self, total: Totals) -> str:
        return digest(*in_order(total[0]))


@dataclass(frozen=True)
class TakeLines(Gathering):
    """Some lines of the source and, given a reader, their rows' vectors."""

    lines: Array
    read_rows: RowReader | None = None

    def add(self, total: Totals, block: Block) -> Totals:
        lines = self.lines[slice(*np.searchsorted(self.lines, [block.start, block.stop]))]
        vectors = self.read_rows(block).vectors() if self.read_rows else {}
        picked = {name: vector[lines - block.start] for name, vector in vectors.items()}
        total[0].append((block.start, (block.take(lines), picked)))
        return total

    def run(self, executor: Executor, bounds: Array) -> tuple[Tile, dict[str, Array]]:
        """Visits only the blocks that hold these lines."""
        blocks = np.unique(np.searchsorted(bounds, self.lines, side="right") - 1).tolist()
        tiles, vectors = zip(*in_order(executor.run(self, blocks)[0]), strict=True)
        return Tile.stack(tiles), join_vectors(list(vectors))


@dataclass(frozen=True)
class NameNonFinite(Gathering):
    """Raises an error that names the first entry that is NaN or infinite."""

    tile_lines: int
    transposed: bool
    names: Array | None

    def add(self, total: Totals, block: Block) -> Totals:
        done = block.start
        for tile in block.tiles(self.tile_lines):
            if found := tile.first_non_finite():
                line, place, value = found
                row, column = (place, done + line) if self.transposed else (done + line, place)
                name = "" if self.names is None else f" ({str(self.names[column])!r})"
                kind = "NaN" if np.isnan(value) else "infinity"
                raise InputError(f"X contains {kind} at row {row}, column {column}{name}")
            done += tile.shape[0]
        return total
