"""What glibc does with freed memory. Elsewhere these functions do nothing."""

import ctypes
import os
import sys
from functools import cache
from typing import Any

# From glibc's mallopt(3).
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_USUAL_MMAP_THRESHOLD, _LARGEST_MMAP_THRESHOLD = 2**17, 2**25


def return_freed_memory() -> None:
    """Have glibc give freed pages back: limits are enforced on the resident size."""
    if glibc := _glibc():
        glibc.malloc_trim(0)


def limit_freed_memory(most: int | None) -> None:
    """Have each thread keep at most so many freed bytes, which `malloc_trim` cannot reach.

    None lifts the limit to the most that glibc allows by itself. One in the environment stays.
    """
    if not os.environ.get("MALLOC_TRIM_THRESHOLD_"):
        trim = 2 * _LARGEST_MMAP_THRESHOLD
        _set_thresholds(trim if most is None else min(most, trim), _LARGEST_MMAP_THRESHOLD)


def reuse_freed_memory(largest: int) -> None:
    """Have glibc reuse freed arrays up to this size, as it does unless told otherwise.

    Dask's nanny tells it otherwise, through `MALLOC_TRIM_THRESHOLD_`. Every temporary array then
    gets fresh pages from the kernel, which makes a sweep up to four times slower.
    """
    size = min(max(largest, _USUAL_MMAP_THRESHOLD), _LARGEST_MMAP_THRESHOLD)
    if os.environ.get("MALLOC_TRIM_THRESHOLD_"):
        _set_thresholds(trim=2 * size, mmap=size)


def restore_allocator() -> None:
    """Undo `reuse_freed_memory`."""
    if trim := os.environ.get("MALLOC_TRIM_THRESHOLD_"):
        mmap = os.environ.get("MALLOC_MMAP_THRESHOLD_", _USUAL_MMAP_THRESHOLD)
        _set_thresholds(int(trim), int(mmap))
    return_freed_memory()


def _set_thresholds(trim: int, mmap: int) -> None:
    if glibc := _glibc():
        glibc.mallopt(_M_TRIM_THRESHOLD, trim)
        glibc.mallopt(_M_MMAP_THRESHOLD, mmap)


@cache
def _glibc() -> Any | None:
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    return libc if hasattr(libc, "malloc_trim") else None
