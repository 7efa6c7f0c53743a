"""The sweep: one read of each block of rows, serving every reduction while a tile is in cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from operator import iadd
from typing import Any

import numpy as np

from dprox.engine.execution.jobs import Block
from dprox.engine.reductions.rows import RowReader, Rows
from dprox.tiles.base import Tile
from dprox.tiles.dense import DenseTile
from dprox.tiles.operands import Columns

_SERIAL = count()
_RUN_BYTES = 4 << 20  # about the size of a tile
Totals = tuple[Any, ...]  # arrays or lists: `+` merges both


class Reduction:
    """One thing that a sweep computes."""

    tile_rows = 0  # the fewest rows at a time with which it works at full speed
    row_bytes = 0  # the memory that it needs for each of them

    def start(self) -> Totals:
        return ([],)

    def add(self, totals: Totals, tile: Tile, rows: Rows) -> None:
        raise NotImplementedError

    def end_block(self, totals: Totals, block: Block) -> None:
        """Called after the block's last tile."""


@dataclass(frozen=True)
class View:
    """Some of the source's columns, kept with each block under a name."""

    columns: Columns
    name: str = field(default_factory=lambda: f"columns-{next(_SERIAL)}")

    def tiles(self, block: Block, size: int, read_size: int) -> Iterator[Tile]:
        if not len(self.columns):
            return DenseTile(np.empty((block.stop - block.start, 0))).split(size)
        kept: list[Tile] | None = block.get(self.name)
        if kept is None:
            kept = self.keep(block, [tile.columns(self.columns) for tile in block.tiles(read_size)])
        return (tile for run in kept for tile in run.split(size))

    def keep(self, block: Block, pieces: list[Tile]) -> list[Tile]:
        """This empties `pieces`. Sparse ones are joined in runs, so few are ever held twice."""
        kept = []
        while pieces:
            sizes = np.cumsum([piece.nbytes for piece in pieces])
            length = int(sizes.searchsorted(_RUN_BYTES)) + 1 if pieces[0].sparse else len(pieces)
            kept.append(Tile.stack(pieces[:length]))
            del pieces[:length]
        block.put(self.name, kept, sum(run.nbytes for run in kept))
        return kept


@dataclass(frozen=True)
class Sweep:
    """The job that runs reductions over a source, or over a view of it."""

    reductions: Sequence[Reduction]
    read_rows: RowReader
    view: View | None
    tile_rows: int
    source_tile_rows: int  # for reading a view's columns again, if they were lost

    def start(self) -> list[Totals]:
        return [reduction.start() for reduction in self.reductions]

    def add(self, total: list[Totals], block: Block) -> list[Totals]:
        rows, done = self.read_rows(block), 0
        with np.errstate(all="ignore"):  # the totals show it, and the driver finds the cause
            for tile in self._tiles(block):
                piece = rows.piece(done, done + tile.shape[0])
                done += tile.shape[0]
                for reduction, totals in zip(self.reductions, total, strict=True):
                    reduction.add(totals, tile, piece)
            for reduction, totals in zip(self.reductions, total, strict=True):
                reduction.end_block(totals, block)
        return total

    def merge(self, earlier: list[Totals], later: list[Totals]) -> list[Totals]:
        with np.errstate(all="ignore"):
            return [merged(*pair) for pair in zip(earlier, later, strict=True)]

    def absorb(self, earlier: list[Totals], later: list[Totals]) -> list[Totals]:
        """`merge`, into the earlier arrays: fresh ones of a wide sweep cost more than the sum."""
        with np.errstate(all="ignore"):
            return [tuple(map(iadd, *pair)) for pair in zip(earlier, later, strict=True)]

    def _tiles(self, block: Block) -> Iterator[Tile]:
        if self.view is None:
            return block.tiles(self.tile_rows)
        return self.view.tiles(block, self.tile_rows, self.source_tile_rows)


def merged(earlier: Totals, later: Totals) -> Totals:
    return tuple(first + second for first, second in zip(earlier, later, strict=True))


def in_order(pieces: list[tuple[int, Any]]) -> list[Any]:
    """Pieces that were collected with their first line's number, as the source orders them."""
    return [piece for _, piece in sorted(pieces, key=lambda pair: pair[0])]
