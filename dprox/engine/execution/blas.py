"""Keeps BLAS's own threads off the cores that sweep."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

from threadpoolctl import ThreadpoolController


class _BlasLimit:
    """Holds BLAS to one thread, and leaves its limit as it was even if fits overlap.

    A limit for the whole process is set by the first fit to start, and restored by the last to
    end. With MKL or OpenMP each thread has a limit of its own, which it sets and restores.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process_limit: Any = None
        self._thread_limits: dict[int, Any] = {}  # for each thread that holds BLAS to one

    def single_threaded(self) -> AbstractContextManager[None]:
        return self._holding(True)

    def threaded(self) -> AbstractContextManager[None]:
        """Within a fit, for a large factorisation: the user's limit, unless another fit runs."""
        return self._holding(False)

    @contextmanager
    def _holding(self, wanted: bool) -> Iterator[None]:
        before = threading.get_ident() in self._thread_limits
        self._hold(wanted)
        try:
            yield
        finally:
            self._hold(before)

    def _hold(self, wanted: bool) -> None:
        thread, holders = threading.get_ident(), self._thread_limits
        with self._lock:
            if wanted and thread not in holders:
                if not holders:
                    self._process_limit = self._per_process.limit(limits=1)
                    self._release()
                holders[thread] = self._per_thread.limit(limits=1)
            elif not wanted and thread in holders:
                holders.pop(thread).restore_original_limits()
                if not holders:
                    self._process_limit.restore_original_limits()
                    self._release()

    def limit_this_thread(self) -> None:
        """For the threads of our own pools, whose limits need not be restored."""
        self._per_thread.limit(limits=1)

    def _release(self) -> None:
        """Once a thread has set OpenBLAS's limit, others are ignored until it leaves a `with`."""
        with self._per_process.limit():
            pass

    @cached_property
    def _libraries(self) -> ThreadpoolController:  # finding them takes many milliseconds
        import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)

        return ThreadpoolController().select(user_api="blas")

    @cached_property
    def _per_process(self) -> ThreadpoolController:
        files = [one["filepath"] for one in self._libraries.info() if not _is_per_thread(one)]
        return self._libraries.select(filepath=files)

    @cached_property
    def _per_thread(self) -> ThreadpoolController:
        files = [one["filepath"] for one in self._libraries.info() if _is_per_thread(one)]
        return self._libraries.select(filepath=files)


def _is_per_thread(library: dict[str, Any]) -> bool:
    return library["internal_api"] == "mkl" or library.get("threading_layer") == "openmp"


_LIMIT = _BlasLimit()
single_threaded_blas = _LIMIT.single_threaded
threaded_blas = _LIMIT.threaded
limit_this_thread = _LIMIT.limit_this_thread
