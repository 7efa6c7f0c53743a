"""A block as a job sees it: read from the cache or the source, and counted."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.matrices.tiling import wrap
from dprox.data.source import Dataset, Source
from dprox.engine.execution.cache import BlockCache
from dprox.engine.execution.calls import Stopped
from dprox.engine.execution.jobs import Usage
from dprox.tiles.base import Tile


@dataclass
class ReadState:
    """What the blocks of one thread's run share."""

    dataset: Dataset
    cache: BlockCache
    fills_cache: bool
    stopped: Callable[[], bool]
    fetcher: ThreadPoolExecutor | None  # reads the upcoming blocks while this one is used
    depth: int  # how many of them
    ahead: dict[int, Future[list[Tile]]] = field(default_factory=dict)
    vectors_ahead: dict[int, Future[dict[str, Array]]] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    upcoming: Sequence[int] = ()  # the next few blocks after the current one


class CachedBlock:
    def __init__(self, reader: ReadState, index: int) -> None:
        self._reader = reader
        self._source = reader.dataset.matrix
        self._cache = reader.cache
        self._index = index
        self.start = int(self._source.bounds[index])
        self.stop = int(self._source.bounds[index + 1])

    def tiles(self, size: int) -> Iterator[Tile]:
        began = perf_counter()
        for tile in self._tiles(size):
            self._count(tile, began)
            yield tile
            began = perf_counter()

    def take(self, lines: Array) -> Tile:
        began = perf_counter()
        pieces = self._cache.block(self._index) or []
        cached = len(pieces) == 1
        tile = pieces[0].take(lines - self.start) if cached else wrap(self._source.take(lines))
        self._count(tile, began)
        return tile

    def vectors(self) -> dict[str, Array]:
        reader = self._reader
        ahead = reader.vectors_ahead.pop(self._index, None)
        for index in reader.upcoming:
            if reader.fetcher is not None and index not in reader.vectors_ahead:
                reader.vectors_ahead[index] = reader.fetcher.submit(_vectors, reader.dataset, index)
        return ahead.result() if ahead else _vectors(reader.dataset, self._index)

    def put(self, name: str, value: Any, nbytes: int) -> None:
        self._cache.put(self._index, name, value, nbytes)

    def get(self, name: str) -> Any | None:
        return self._cache.get(self._index, name)

    def _count(self, tile: Tile, began: float) -> None:
        if self._reader.stopped():
            raise Stopped
        usage = self._reader.usage
        usage.lines_read += tile.shape[0]
        usage.bytes_read += tile.nbytes
        usage.reading_seconds += perf_counter() - began

    def _tiles(self, size: int) -> Iterator[Tile]:
        ahead = self._reader.ahead.pop(self._index, None)
        self._prefetch_upcoming()
        pieces = self._cache.block(self._index)
        if pieces is None:
            pieces = ahead.result() if ahead else self._read_if_affordable(size)
            self._keep(pieces)
        if pieces is None:
            return map(wrap, self._source.tiles(self.start, self.stop, size))
        return (tile for piece in pieces for tile in piece.split(size))

    def _prefetch_upcoming(self) -> None:
        reader, source = self._reader, self._source
        reader.ahead = {at: read for at, read in reader.ahead.items() if at in reader.upcoming}
        for index in reader.upcoming:
            if index in reader.ahead or self._cache.block(index) is not None:
                continue
            start, stop = source.bounds[index : index + 2].tolist()
            source.prefetch(start, stop)
            if reader.fetcher is not None:
                reader.ahead[index] = reader.fetcher.submit(read_whole, source, start, stop)

    def _read_if_affordable(self, size: int) -> list[Tile] | None:
        if self._reader.fetcher is not None:  # there is room for it beside the upcoming blocks
            return read_whole(self._source, self.start, self.stop)
        expected = expected_bytes(self._source, self.stop - self.start)
        if not (self._reader.fills_cache and self._cache.reserve(expected)):
            return None
        try:
            return read_whole(self._source, self.start, self.stop, size)
        finally:
            self._cache.unreserve(expected)

    def _keep(self, pieces: list[Tile] | None) -> None:
        if pieces is not None and self._reader.fills_cache:
            self._cache.keep_block(self._index, pieces, sum(piece.nbytes for piece in pieces))


def _vectors(dataset: Dataset, index: int) -> dict[str, Array]:
    rows = slice(*dataset.matrix.bounds[index : index + 2].tolist())
    return {name: np.asarray(vector[rows]) for name, vector in dataset.vectors.items()}


def expected_bytes(source: Source, lines: int) -> int:
    """The size of so many lines: exact if they are dense, else that of average lines."""
    return source.nbytes * lines // max(int(source.bounds[-1]), 1)


def read_whole(source: Source, start: int, stop: int, size: int | None = None) -> list[Tile]:
    """A copy of these lines. Without a `size` they are one read, whose requests go out together."""
    shape = stop - start, source.shape[0 if source.transposed else 1]
    tiles = source.tiles(start, stop, size or stop - start)
    return source.tile_type.collect(map(wrap, tiles), shape, source.dtype)
