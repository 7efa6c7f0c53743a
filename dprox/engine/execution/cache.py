"""What one process keeps between passes: values put by jobs first, then whole blocks."""

import threading
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from dprox.data.scratch import Parked, ScratchFile
from dprox.engine.execution.allocator import return_freed_memory
from dprox.tiles.base import Tile

TRIM_AFTER = 2**23  # freed bytes that are worth a call to the allocator


class _Cached(NamedTuple):
    value: Any
    nbytes: int  # held in memory


class BlockCache:
    """Keeps what comes first. A job's value may evict a block, but a block evicts nothing.

    Passes visit blocks in a cycle, on which any recency rule would miss every time.
    """

    def __init__(self, capacity: int, scratch: str | None = None) -> None:
        self.capacity = capacity
        self.used = 0
        self.used_by_others = 0  # by other fits on the same worker, which counts against capacity
        self.scratch = scratch
        self._values: defaultdict[str, dict[int, _Cached]] = defaultdict(dict)
        self._files: dict[str, ScratchFile] = {}
        self._blocks: dict[int, _Cached] = {}
        self._freed = 0
        self._lock = threading.RLock()

    @property
    def room(self) -> int:
        return self.capacity - self.used - self.used_by_others

    def reserve(self, nbytes: int) -> bool:
        with self._lock:
            fits = nbytes <= self.room
            self.used += nbytes * fits
            return fits

    def set_aside(self, nbytes: int) -> None:
        """Reserve room for what is held in any case, and give up blocks for it."""
        with self._lock:
            self._make_room(nbytes)
            self.used += nbytes

    def unreserve(self, nbytes: int) -> None:
        with self._lock:
            self.used -= nbytes

    def keep_block(self, index: int, pieces: list[Tile], nbytes: int) -> None:
        with self._lock:
            self._discard(self._blocks, index)
            if self.reserve(nbytes):
                self._blocks[index] = _Cached(pieces, nbytes)

    def block(self, index: int) -> list[Tile] | None:
        entry = self._blocks.get(index)
        return entry.value if entry else None

    def put(self, index: int, name: str, value: Any, nbytes: int, spare: int = 0) -> bool:
        """Keep the value: in memory if `spare` bytes stay free, else in scratch. False if lost."""
        with self._lock:
            self._retire_file_of(index, name)
            self._discard(self._values[name], index)
            if self._make_room(nbytes + spare) and self.reserve(nbytes):
                self._values[name][index] = _Cached(value, nbytes)
                return True
        if parked := self._park(name, value):
            with self._lock:
                self._values[name][index] = _Cached(parked, 0)
        return parked is not None

    def get(self, index: int, name: str) -> Any | None:
        entry = self._values.get(name, {}).get(index)
        if entry is None:
            return None
        return entry.value.load() if isinstance(entry.value, Parked) else entry.value

    def drop(self, name: str) -> None:
        with self._lock:
            self._files.pop(name, None)
            self._free(sum(entry.nbytes for entry in self._values.pop(name, {}).values()))

    def forget(self, indices: Collection[int]) -> None:
        """Free all that is kept for these blocks."""
        with self._lock:
            for entries in (self._blocks, *self._values.values()):
                for index in indices:
                    self._discard(entries, index)

    def clear(self) -> None:
        with self._lock:
            for name in list(self._values):
                self.drop(name)
            self.forget(list(self._blocks))

    def _discard(self, entries: dict[int, _Cached], index: int) -> None:
        if index in entries:
            nbytes = entries.pop(index).nbytes  # the value must be gone before the heap is trimmed
            self._free(nbytes)

    def _free(self, nbytes: int) -> None:
        self.used -= nbytes
        self._freed += nbytes
        if self._freed > TRIM_AFTER:
            self._freed = 0
            return_freed_memory()

    def _make_room(self, nbytes: int) -> bool:
        while nbytes > self.room and self._blocks:
            self._discard(self._blocks, next(reversed(self._blocks)))
        return nbytes <= self.room

    def _retire_file_of(self, index: int, name: str) -> None:
        """Replacements go to a new file, so that the old one is freed with its last value."""
        old = self._values[name].get(index)
        if old and isinstance(old.value, Parked) and old.value.file is self._files.get(name):
            del self._files[name]

    def _park(self, name: str, value: Any) -> Parked | None:
        try:
            with self._lock:
                file = self._files.get(name) or ScratchFile(self.scratch)
                self._files[name] = file
            return file.park(value)
        except OSError:  # the job reads the source again instead
            return None
