"""Keeps BLAS's own threads off the cores that sweep."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController


class _BlasLimit:
    """Holds BLAS to one thread while any pass runs on several; passes of two fits may overlap."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._passes = 0
        self._controller: ThreadpoolController | None = None
        self._limit: Any = None

    @contextmanager
    def single_threaded(self) -> Iterator[None]:
        with self._lock:
            if self._passes == 0:
                self._limit = self._libraries().limit(limits=1, user_api="blas")
            self._passes += 1
        try:
            yield
        finally:
            with self._lock:
                self._passes -= 1
                if self._passes == 0:
                    self._limit.restore_original_limits()

    def _libraries(self) -> ThreadpoolController:
        if self._controller is None:  # finding them takes many milliseconds
            import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)

            self._controller = ThreadpoolController()
        return self._controller


single_threaded_blas = _BlasLimit().single_threaded
