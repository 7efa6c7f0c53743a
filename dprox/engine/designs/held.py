"""A few columns or rows that the driver has fetched, as a source of their own."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import SMALL_BYTES
from dprox.data.source import Source
from dprox.tiles.base import Tile


class Held(Source):
    """One tile, which may have no columns, with a block for each thread."""

    resident = True

    def __init__(self, tile: Tile, threads: int) -> None:
        self.tile = tile
        self.shape, self.dtype, self.nbytes = tile.shape, tile.dtype, tile.nbytes
        self.sparse = tile.sparse
        n_blocks = threads if self.nbytes + 16 * self.shape[0] >= SMALL_BYTES else 1
        self.bounds = np.unique(np.arange(n_blocks + 1) * self.shape[0] // n_blocks)

    @property
    def tile_type(self) -> type[Tile]:
        return type(self.tile)

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Tile]:
        return self.tile.split(size, start, stop)

    def take(self, lines: Array) -> Tile:
        return self.tile.take(lines)

    def describe(self) -> dict[str, Any]:
        return {"format": "fetched tile"}

    def fingerprint(self) -> str:
        raise NotImplementedError("fetched data is never checkpointed")
