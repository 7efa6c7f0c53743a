"""What all sources share: the types of their tiles, and how lines are cut into blocks."""

import hashlib
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.cores import core_count
from dprox.errors import InputError

BLOCK_BYTES = 32 << 20
SMALL_BYTES = 1 << 20  # below this, sharing the work costs more than it saves
_SHARES = 8
# Narrowest first. Every kernel is compiled once for each of these, so there are few.
_TILE_TYPES = (np.uint8, np.int8, np.int16, np.float32)


def tile_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """The narrowest type of tile that holds every value of the stored type, or else float64."""
    if stored.kind == "c":
        raise InputError("Complex data not supported: X must hold real numbers")
    if stored.kind not in "biufO":
        raise InputError(
            f"X must hold numbers, not strings or other values of type {stored}: "
            "`dprox convert` encodes text columns"
        )
    return np.dtype(next((kind for kind in _TILE_TYPES if np.can_cast(stored, kind)), np.float64))


def checked_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """The shape of a matrix with at least one entry; the messages are scikit-learn's."""
    if len(shape) != 2:
        raise InputError(
            f"Expected 2D array, got {len(shape)}D array instead. Reshape your data so that X "
            "has a row per sample and a column per feature"
        )
    for count, name in zip(shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise InputError(
                f"Found array with 0 {name}(s) (shape={shape}) while a minimum of 1 is required."
            )
    return int(shape[0]), int(shape[1])


def is_wide(shape: tuple[int, int]) -> bool:
    """Whether data stored by columns is better swept by columns than turned into rows."""
    return 8 * shape[1] > shape[0]


def block_count(nbytes: int) -> int:
    if nbytes < SMALL_BYTES:
        return 1
    for_each_core = min(core_count(), _SHARES * nbytes // BLOCK_BYTES)  # if they are not too small
    return max(min(_SHARES, 4 * nbytes // SMALL_BYTES), for_each_core, -(-nbytes // BLOCK_BYTES))


def even_bounds(lines: int, nbytes: int, granule: int = 1) -> Array:
    """The bounds of blocks of about equal size that split no granule."""
    granules = -(-lines // granule)
    count = min(block_count(nbytes), granules)
    return np.minimum(np.arange(count + 1) * granules // count * granule, lines)


def finer_bounds(bounds: Array, nbytes: int, memory: int) -> Array:
    """The bounds with each block divided, if all cores' blocks would crowd this much memory.

    A thread holds what it keeps of a block two or three times, while it joins the tiles' pieces.
    See `python -m benchmarks.tables growth`.
    """
    most = max(memory // (16 * core_count()), 2 * SMALL_BYTES)
    pieces = -(-nbytes * int(np.diff(bounds).max()) // (int(bounds[-1]) * most))
    starts = bounds[:-1, None] + np.diff(bounds)[:, None] * np.arange(pieces) // pieces
    return np.union1d(starts, bounds)


def spans(start: int, stop: int, size: int) -> Iterator[tuple[int, int]]:
    """`start:stop` in pieces of `size`."""
    return pairwise([*range(start, stop, size), stop])


def aligned_spans(start: int, stop: int, size: int) -> Iterator[tuple[int, int]]:
    """`start:stop`, cut at the multiples of `size`."""
    while start < stop:
        end = min(stop, start - start % size + size)
        yield start, end
        start = end


def runs(lines: Array, granule: int = 1) -> Iterator[tuple[int, int]]:
    """Spans of positions in the sorted `lines` within which no whole granule is skipped."""
    breaks = np.flatnonzero(np.diff(lines // granule) > 1) + 1
    return pairwise([0, *breaks.tolist(), len(lines)] if len(lines) else [])


def covering_spans(lines: Array, granule: int, size: int) -> Iterator[tuple[int, int]]:
    """What to read for the sorted `lines`: their `runs`, cut at the multiples of `size`."""
    for head, tail in runs(lines, granule):
        yield from aligned_spans(int(lines[head]), int(lines[tail - 1]) + 1, size)


def digest(*parts: object) -> str:
    """A hash of the bytes of arrays, and of the `repr` of anything else."""
    total = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        total.update(np.ascontiguousarray(part).data if is_array else repr(part).encode())
    return total.hexdigest()
