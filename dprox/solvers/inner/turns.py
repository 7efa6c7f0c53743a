"""Lets threads that solve small problems take turns at their Python code.

NumPy and the kernels release Python's lock even for a microsecond's work, and handing it to a
waiting thread takes some tens of them. Two threads were thus slower than one (cells, default CV).
A thread that waits for its turn does not ask for that lock.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock


class Turns:
    """Shared by the threads. Unless `needed`, none of them waits."""

    def __init__(self, needed: bool = False) -> None:
        self._lock = Lock() if needed else None

    @contextmanager
    def taken(self) -> Iterator[None]:
        self._acquire()
        try:
            yield
        finally:
            self._release()

    @contextmanager
    def given_up(self) -> Iterator[None]:
        """Within a turn, for a long call that does not need Python's lock."""
        self._release()
        try:
            yield
        finally:
            self._acquire()

    def _acquire(self) -> None:
        if self._lock:
            self._lock.acquire()

    def _release(self) -> None:
        if self._lock:
            self._lock.release()
