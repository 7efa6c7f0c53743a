"""Computed chunks that a process keeps: the first few in memory, and the rest in scratch.

Dask holds only the small `KeptChunk`, so its own limits on memory never come into play.
"""

import sys
import threading
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from dprox.data.dask.chunks import chunk_bytes, chunk_digest, is_sparse
from dprox.data.foreign import as_numpy
from dprox.data.scratch import Parked, ScratchFile, no_room
from dprox.errors import ClusterError


class KeepSettings(NamedTuple):
    """How the chunks of one computation are kept."""

    token: str
    memory: int  # for all of them, in each process
    digests: bool


class ChunkSummary(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    digest: str | None
    kept: bool


class KeptChunk:
    def __init__(self, chunk: Any, name: str, *fields: Any) -> None:
        """`fields` are those of a `KeepSettings`: a scheduler is sent none of dprox's classes."""
        settings = KeepSettings(*fields)
        if not is_sparse(chunk):  # a view would keep the whole of its base in memory
            chunk = np.require(as_numpy(chunk, name), requirements=["C", "OWNDATA"])
        self._name, self._settings, self._space = name, settings, _space_for(settings)
        self._value = self._space.keep(chunk)
        digest = chunk_digest(chunk) if settings.digests else None
        self.summary = ChunkSummary(chunk.shape, chunk.dtype, digest, self._value is not None)

    def load(self, digest: str | None) -> Any:
        """`digest` is that of the chunk as it was first computed."""
        if digest != self.summary.digest:
            raise ClusterError(
                f"a worker was lost with a chunk of {self._name}, and its Dask graph gave other "
                "values the second time: write the data to a store, and fit that"
            )
        if self._value is None:
            raise no_room("the result of a Dask graph", _worker_directory())
        # A map of the scratch file would hold a file descriptor for as long as it is cached.
        return self._value.load().copy() if isinstance(self._value, Parked) else self._value

    def leave_memory(self) -> None:
        """Go to scratch if other chunks had to: the fit will then need all of its budget."""
        if self._space.overflowed and not isinstance(self._value, Parked | None):
            self._value = self._space.park(self._value) or self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptChunk, (self.load(self.summary.digest), self._name, *self._settings)


class _Space:
    """One computation's room in this process. It is freed with the last of its chunks."""

    def __init__(self, memory: int) -> None:
        self._room, self._file = memory, ScratchFile(_worker_directory())
        self.overflowed = False

    def keep(self, chunk: Any) -> Any | None:
        with _LOCK:
            if chunk_bytes(chunk) <= self._room:
                self._room -= chunk_bytes(chunk)
                return chunk
        self.overflowed = True
        return self.park(chunk)

    def park(self, chunk: Any) -> Parked | None:
        try:
            return self._file.park(chunk)
        except OSError:
            return None


_SPACES: WeakValueDictionary[str, _Space] = WeakValueDictionary()
_LOCK = threading.Lock()


def _space_for(settings: KeepSettings) -> _Space:
    with _LOCK:
        space = _SPACES[settings.token] = _SPACES.get(settings.token) or _Space(settings.memory)
        return space


def _worker_directory() -> str | None:
    with suppress(KeyError, ValueError):
        return str(sys.modules["distributed"].get_worker().local_directory)
    return None
