"""Values parked on the local disk.

Scratch files have no name, so nothing is left behind even by a process that is killed. A file's
space is freed when the last value in it is forgotten.
"""

import mmap
import os
import pickle
import shutil
import tempfile
import threading
import weakref
from dataclasses import dataclass
from typing import Any

DISK_RESERVE = 2**30  # left free for everything else on the machine


def free_bytes(directory: str | None = None) -> int:
    """What scratch may still take."""
    return shutil.disk_usage(directory or tempfile.gettempdir()).free - DISK_RESERVE


def has_room(nbytes: int, directory: str | None = None) -> bool:
    return free_bytes(directory) >= nbytes


class ScratchFile:
    """An append-only file that several threads may use at once."""

    def __init__(self, directory: str | None = None) -> None:
        self._directory = directory or tempfile.gettempdir()
        with tempfile.TemporaryFile(prefix="dprox-", dir=self._directory) as file:
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._end = 0
        self._lock = threading.Lock()

    def park(self, value: Any) -> "Parked":
        """Write the value's arrays out. Raises `OSError` if the disk has no room."""
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        views = [buffer.raw() for buffer in buffers]
        return Parked(self, outline, [(self._append(view), len(view)) for view in views])

    def view(self, offset: int, size: int) -> mmap.mmap | bytearray:
        """A private map: only the pages that are touched are read, and only while it lives."""
        if size == 0:
            return bytearray()
        return mmap.mmap(self._descriptor, size, access=mmap.ACCESS_COPY, offset=offset)

    def _append(self, view: memoryview) -> int:
        if not has_room(len(view), self._directory):
            raise OSError(f"no room for scratch in {self._directory}")
        with self._lock:
            offset = self._end
            self._end += len(view) + -len(view) % mmap.ALLOCATIONGRANULARITY
        written = 0
        while written < len(view):
            written += os.pwrite(self._descriptor, view[written:], offset + written)
        return offset


@dataclass(frozen=True)
class Parked:
    """A value whose arrays are in a scratch file; its pickled outline never leaves memory."""

    file: ScratchFile
    outline: bytes
    extents: list[tuple[int, int]]  # the offset and size of each array

    def load(self) -> Any:
        buffers = [self.file.view(*extent) for extent in self.extents]
        return pickle.loads(self.outline, buffers=buffers)
