"""Small jobs whose right answers are plain NumPy, for testing executors."""

import os
import time
from dataclasses import dataclass

import numpy as np
import zarr

from dprox.errors import InputError


def write_zarr(path, values, rows, **options):
    options.setdefault("compressors", None)
    chunks = (rows, *values.shape[1:])
    array = zarr.create_array(
        path, shape=values.shape, dtype=values.dtype, chunks=chunks, **options
    )
    array[:] = values
    return array


class Correlate:
    """`X.T @ target`."""

    def start(self):
        return 0.0

    def add(self, total, block):
        target, at = block.vectors()["target"], 0
        for tile in block.tiles(100):
            total = total + tile.as_matrix().T @ target[at : at + tile.shape[0]]
            at += tile.shape[0]
        return total

    def merge(self, earlier, later):
        return earlier + later


class Listing:
    """A list with `visit(block)` for each block."""

    def start(self):
        return []

    def add(self, total, block):
        return [*total, self.visit(block)]

    def merge(self, earlier, later):
        return earlier + later

    def visit(self, block):
        return block.start


class Owners(Listing):
    def visit(self, block):
        return block.start, os.getpid()


@dataclass
class Put(Listing):
    name: str
    value: float
    length: int = 10

    def visit(self, block):
        block.put(self.name, (np.full(self.length, self.value), block.start), 8 * self.length)


@dataclass
class Get(Listing):
    name: str

    def visit(self, block):
        kept = block.get(self.name)
        assert kept is None or kept[1] == block.start
        return None if kept is None else float(kept[0][-1])


@dataclass
class FailFrom(Listing):
    line: int

    def visit(self, block):
        if block.stop > self.line:
            raise InputError(f"bad line {max(self.line, block.start)}")
        time.sleep(0.01)
