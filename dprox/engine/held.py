"""Columns or rows that the driver has fetched: as one tile, and as a source of their own."""

import os
import tempfile
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import SMALL_BYTES
from dprox.data.scratch import Parked, ScratchFile, has_room
from dprox.data.source import Source
from dprox.errors import InputError
from dprox.tiles.base import Tile


class HeldSource(Source):
    """One tile, which may have no columns, with a block for each thread."""

    resident = True

    def __init__(self, tile: Tile, threads: int, transposed: bool = False) -> None:
        self.tile, self._tile_type = tile, type(tile)
        self.shape = (tile.shape[1], tile.shape[0]) if transposed else tile.shape
        self.dtype, self.nbytes = tile.dtype, tile.nbytes
        self.sparse, self.transposed = tile.sparse, transposed
        self.growth = tile.growth
        n_blocks = threads if self.nbytes + 16 * tile.shape[0] >= SMALL_BYTES else 1
        self.bounds = np.unique(np.arange(n_blocks + 1) * tile.shape[0] // n_blocks)

    @property
    def tile_type(self) -> type[Tile]:
        return self._tile_type

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Tile]:
        return self.tile.split(size, start, stop)

    def take(self, lines: Array) -> Tile:
        return self.tile.take(lines)

    def release(self) -> None:
        """Free the tile now, whoever still refers to this source."""
        self.tile = self.tile.view(0, 0).copy()

    def describe(self) -> dict[str, Any]:
        return {"format": "fetched tile"}

    def fingerprint(self) -> str:
        raise NotImplementedError("fetched data is never checkpointed")


def join_pieces(pieces: Iterator[Tile], n_lines: int, in_scratch: bool) -> Tile:
    """One tile of these pieces' lines, made without holding all the pieces beside it."""
    first = next(pieces)
    if first.shape[0] == n_lines and not in_scratch:
        return first
    like, pieces = first.view(0, 0).copy(), chain(iter([first]), pieces)
    del first  # A piece may take an eighth of the working memory.
    try:
        if in_scratch and like.sparse:  # Their size is known only once all have been read.
            pieces = map(Parked.load, map(ScratchFile().park, pieces))
        return like.assemble(pieces, n_lines, _scratch_array if in_scratch else np.empty)
    except OSError as error:
        raise InputError(
            f"the columns in use exceed memory, and scratch failed: {error}. "
            "Allow more memory, or set TMPDIR to a folder with more room"
        ) from error


def _scratch_array(shape: tuple[int, ...], dtype: Any) -> Array:
    """An array in a file without a name, which the system pages in and out."""
    nbytes = max(int(np.prod(shape)) * np.dtype(dtype).itemsize, 1)
    if not has_room(nbytes):
        raise OSError(f"no room in {tempfile.gettempdir()}")
    with tempfile.TemporaryFile(prefix="dprox-") as file:
        os.ftruncate(file.fileno(), nbytes)
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))
