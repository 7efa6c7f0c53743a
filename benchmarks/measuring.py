"""Clocks, peak memory and the page cache. Linux only; peers' environments import this too."""

import ctypes
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

READ_BYTES = 4 * 2**20


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


class PeakMemory:
    """How far this process and its living children have grown since this object was made."""

    def __init__(self) -> None:
        ctypes.CDLL(None).malloc_trim(0)  # or freed memory would hide the next peak
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        for process in family:
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")
        self.at_rest = {process.pid: _status(process.pid, "VmRSS") for process in family}

    def per_process(self) -> list[int]:
        return [max(0, _status(pid, "VmHWM") - rest) for pid, rest in self.at_rest.items()]


def _status(pid: int, field: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith(field)), 0)


def files_of(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def stored_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in files_of(path))


def evict(path: Path) -> None:
    """Drop the files from the page cache, which lets go of clean pages only."""
    for name in files_of(path):
        with name.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bare_read(path: Path, threads: int) -> None:
    """Read every byte into a reused buffer, and do nothing with it."""

    def read(names: list[Path]) -> None:
        buffer = bytearray(READ_BYTES)
        for name in names:
            with name.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    files = files_of(path)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, [files[first::threads] for first in range(threads)]))
