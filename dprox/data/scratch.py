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
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dprox.errors import DproxError

DISK_RESERVE = 2**30  # left free for everything else on the machine
_REMEDY = "free some disk, or choose another folder with TMPDIR (--local-directory on a worker)"


class ScratchError(DproxError, OSError):
    """The scratch folder is full, or cannot be written."""


@contextmanager
def writing_scratch(directory: str | None = None) -> Iterator[str]:
    """The scratch folder, for a block whose failures to write should name it."""
    try:
        yield (directory := directory or tempfile.gettempdir())
    except ScratchError:
        raise
    except OSError as error:
        raise _failure(directory, error.strerror or str(error)) from error


def no_room(what: str, directory: str | None = None) -> DproxError:
    """The error for data that could be kept neither in memory nor in scratch."""
    with writing_scratch(directory) as folder:
        return DproxError(
            f"{what} fits neither in memory nor in the scratch folder {folder}, which is full or "
            f"cannot be written: {_REMEDY}. A Zarr store needs no scratch"
        )


def _failure(directory: str | None, cause: str) -> ScratchError:
    place = f"the scratch folder {directory}" if directory else "any scratch folder"
    return ScratchError(f"cannot write to {place} ({cause}): {_REMEDY}")


def free_bytes(directory: str | None = None) -> int:
    """What scratch may still take: nothing, if there is no such folder."""
    try:
        return shutil.disk_usage(directory or tempfile.gettempdir()).free - DISK_RESERVE
    except OSError:
        return 0


def has_room(nbytes: int, directory: str | None = None) -> bool:
    return free_bytes(directory) >= nbytes


class ScratchFile:
    """An append-only file that several threads may use at once."""

    def __init__(self, directory: str | None = None) -> None:
        with (
            writing_scratch(directory) as self._directory,
            tempfile.TemporaryFile(prefix="dprox-", dir=self._directory) as file,
        ):
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._end = 0
        self._lock = threading.Lock()

    def park(self, value: Any) -> "Parked":
        """Write the value's arrays out. Raises `ScratchError` if the disk has no room."""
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
            raise _failure(self._directory, "no room")
        with self._lock:
            offset = self._end
            self._end += len(view) + -len(view) % mmap.ALLOCATIONGRANULARITY
        written = 0
        with writing_scratch(self._directory):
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
