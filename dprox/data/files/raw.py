"""Local files that hold lines of plain numbers, read straight into the tile."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing
from io import FileIO
from itertools import count
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import aligned_spans, even_bounds, runs, spans, tile_dtype
from dprox.data.remote.retrying import retry
from dprox.data.source import Source
from dprox.errors import InputError


class RawSource(Source):
    """A grid of equal chunks, each a file that holds its part of one line after another.

    There is no `prefetch`: the system reads ahead by itself, and advice was found to slow it.
    """

    offset = 0  # of the first value in each file

    def __init__(
        self,
        shape: tuple[int, int],
        stored: np.dtype[Any],
        chunk: tuple[int, int],  # lines, and values of each
        transposed: bool,
    ) -> None:
        self.shape, self.stored, self.chunk, self.transposed = shape, stored, chunk, transposed
        self.dtype = tile_dtype(stored)
        self.nbytes = shape[0] * shape[1] * self.dtype.itemsize
        lines, self._width = shape[::-1] if transposed else shape
        self._stride = chunk[1] * stored.itemsize
        self.bounds = even_bounds(lines, self.nbytes)

    @abstractmethod
    def path(self, along: int, across: int) -> str:
        """The file of the chunk at this place in the grid of lines."""

    @abstractmethod
    def check(self, path: str, status: os.stat_result) -> None:
        """Refuse a file that cannot be what it should."""

    def absent(self, path: str) -> Any:
        """The value that a file which does not exist stands for."""
        raise missing(path)

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Array]:
        buffer = np.empty((min(size, stop - start), self._width), self.dtype)
        with closing(_FileReader(self.check)) as reader:
            for first, last in spans(start, stop, size):
                yield self._read(reader, first, buffer[: last - first])

    def take(self, lines: Array) -> Array:
        taken = np.empty((len(lines), self._width), self.dtype)
        with closing(_FileReader(self.check)) as reader:
            for first, last in runs(lines):
                self._read(reader, int(lines[first]), taken[first:last])
        return taken

    def read_across(self, start: int, stop: int) -> Array:
        """The places `start:stop` of every line, in the stored type."""
        out = np.empty((int(self.bounds[-1]), stop - start), self.stored)
        height, width = self.chunk
        with closing(_FileReader(self.check)) as reader:
            for first, last in aligned_spans(start, stop, width):
                across, within = divmod(first, width)
                position = self.offset + within * self.stored.itemsize
                for top in range(0, len(out), height):
                    path = self.path(top // height, across)
                    part = out[top : top + height, first - start : last - start]
                    if not retry(path, reader.read, path, position, part, self._stride):
                        part[...] = self.absent(path)
        return out

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[str, int, slice, slice]]:
        """Each file that holds these lines, where they start in it, and their place in a tile."""
        height, width = self.chunk
        for first, last in aligned_spans(start, stop, height):
            along, within = divmod(first, height)
            position, rows = self.offset + within * self._stride, slice(first - start, last - start)
            for left in range(0, self._width, width):
                yield self.path(along, left // width), position, rows, slice(left, left + width)

    def _read(self, reader: "_FileReader", start: int, tile: Array) -> Array:
        as_stored = self.chunk[1] == self._width and self.stored == self.dtype
        for path, position, rows, columns in self._pieces(start, start + len(tile)):
            part = tile[rows, columns]
            stored = part if as_stored else np.empty((len(part), self.chunk[1]), self.stored)
            if not retry(path, reader.read, path, position, stored):
                part[...] = self.absent(path)
            elif not as_stored:
                part[...] = stored[:, : part.shape[1]]
        return tile


class _FileReader:
    """Reads for one thread. The last file stays open, so the system goes on reading ahead."""

    def __init__(self, check: Callable[[str, os.stat_result], None]) -> None:
        self._check = check
        self._file: FileIO | None = None

    def read(self, path: str, position: int, out: Array, stride: int = 0) -> bool:
        """Fill `out` from this position; False if there is no such file.

        With a `stride`, the rows of `out` begin that many bytes apart in the file.
        """
        try:
            file = self._open(path)
            if not stride:
                read_exactly(file, position, out)
                return True
            for at, row in zip(count(position, stride), out.view(np.uint8)):
                if os.preadv(file.fileno(), [row], at) < len(row):
                    read_exactly(file, at, row)
        except FileNotFoundError:
            return False
        except OSError:
            self.close()  # a stale handle would fail the next attempt too
            raise
        return True

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _open(self, path: str) -> FileIO:
        if self._file is None or self._file.name != path:
            self.close()
            self._file = FileIO(path)
            self._check(path, os.fstat(self._file.fileno()))
        return self._file


def read_exactly(file: FileIO, position: int, out: Array) -> None:
    """Fill the contiguous array from this position in the file."""
    content, done = out.reshape(-1).view(np.uint8).data, 0
    while done < len(content):
        size = os.preadv(file.fileno(), [content[done:]], position + done)
        if size == 0:
            raise InputError(f"{file.name} is truncated: it ends before byte {position + done + 1}")
        done += size


def missing(path: str) -> InputError:
    return InputError(f"{path} is missing: it was lost, or this machine cannot see it")
