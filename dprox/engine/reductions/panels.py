"""Jobs over a source that is read by columns: each tile holds whole columns as its lines."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import spans
from dprox.engine.execution.jobs import Block, Executor
from dprox.engine.reductions.collecting import Gathering, require_finite_entries
from dprox.engine.reductions.sweep import Totals, in_order, merged
from dprox.tiles.base import Tile
from dprox.tiles.operands import Columns


@dataclass(frozen=True)
class EachPanel(Gathering):
    """Applies functions to every tile; each gives an array with one column for each line."""

    functions: list[Callable[[Tile], Array]]
    tile_lines: int
    only: Array | None  # the lines wanted, if not all

    def add(self, total: Totals, block: Block) -> Totals:
        done = block.start
        with np.errstate(all="ignore"):
            for tile in block.tiles(self.tile_lines):
                first, done = done, done + tile.shape[0]
                if self.only is not None:
                    wanted = self.only[slice(*np.searchsorted(self.only, [first, done]))]
                    tile = tile.take(wanted - first)
                total[0].append((first, [function(tile) for function in self.functions]))
        return total

    def run(self, executor: Executor) -> list[Array]:
        """Each function's results, side by side."""
        panels = in_order(executor.run(self)[0])
        return [np.hstack(pieces) for pieces in zip(*panels, strict=True)]


@dataclass(frozen=True)
class PickRows(Gathering):
    """Some rows of the data, each of which has one entry in every line."""

    rows: Columns
    tile_lines: int

    def add(self, total: Totals, block: Block) -> Totals:
        picked = [tile.columns(self.rows) for tile in block.tiles(self.tile_lines)]
        total[0].append((block.start, Tile.stack(picked)))
        return total

    def run(self, executor: Executor) -> Tile:
        """Its lines are the rows."""
        return Tile.stack(in_order(executor.run(self)[0])).transposed()


@dataclass(frozen=True)
class CombineLines:
    """`vectors @ source[lines]`. Only those lines are read, unless all are to be checked."""

    lines: Array
    vectors: Array
    n_rows: int
    tile_type: type[Tile]
    tile_lines: int
    check_all: bool

    def start(self) -> Totals:
        return (self.tile_type.zero_sums(len(self.vectors), self.n_rows),)

    def add(self, total: Totals, block: Block) -> Totals:
        first, last = np.searchsorted(self.lines, [block.start, block.stop]).tolist()
        if self.check_all or last - first > (block.stop - block.start) / 2:
            self._add_all(total[0], block, slice(first, last))
            return total
        for start, stop in spans(first, last, self.tile_lines):
            vectors = np.ascontiguousarray(self.vectors[:, start:stop])
            block.take(self.lines[start:stop]).rmatmul(vectors, total[0])
        return total

    def merge(self, earlier: Totals, later: Totals) -> Totals:
        return merged(earlier, later)

    def _add_all(self, total: Array, block: Block, own: slice) -> None:
        vectors = np.zeros((len(self.vectors), block.stop - block.start))
        vectors[:, self.lines[own] - block.start] = self.vectors[:, own]
        for tile in block.tiles(self.tile_lines):
            require_finite_entries(tile)
            tile.rmatmul(np.ascontiguousarray(vectors[:, : tile.shape[0]]), total)
            vectors = vectors[:, tile.shape[0] :]
