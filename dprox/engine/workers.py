"""The solvers' `Workers`, on this process's threads or on an executor's cluster."""

import io
import pickle
import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from typing import Any

from dprox.engine.execution.allocator import return_freed_memory
from dprox.engine.execution.blas import threaded_blas
from dprox.engine.execution.calls import Shared
from dprox.engine.execution.jobs import Executor
from dprox.engine.execution.threads import ThreadExecutor, map_on_threads
from dprox.engine.plan import Plan
from dprox.solvers.problem.workers import Load, Reused, Workers

THREADED_FROM = 600_000  # entries; on fewer, threads wait for Python's lock (churn, default CV)
# A goal costs about 10 ns for each entry and a millisecond besides, and a round trip to a cluster
# some 20 ms. So a load goes there from about a tenth of a second.
REMOTE_FROM, _GOAL_ENTRIES = 10_000_000, 100_000
LARGE_FACTOR = 1024  # below this side, BLAS's threads spin for longer than they work
_ON_EVERY_WORKER = {"dprox", "numpy", "scipy", "builtins", "copyreg", "functools"}


def workers_of(executor: Executor, plan: Plan) -> Workers:
    local = Threads(plan.driver_threads, plan.tight)
    if isinstance(executor, ThreadExecutor):
        return local
    return Cluster(executor, local, plan.limits.cache_bytes)


class Threads(Workers):
    """If memory is `tight`, what the threads have freed goes back to the system after each map."""

    def __init__(self, count: int, tight: bool = False) -> None:
        self.slots = self.threads = count
        self._tight = tight

    def suited_to(self, load: Load) -> Workers:
        return self if load.entries >= THREADED_FROM else Workers()

    def map(
        self,
        function: Callable[..., Generator[Any, None, None]],
        items: Sequence[Any],
        reused: Sequence[Reused] = (),
        at_once: int | None = None,
    ) -> Generator[Any, None, None]:
        call = partial(function, *(one.value for one in reused))
        yield from _values(map_on_threads(call, items, min(at_once or self.slots, self.slots)))
        if self._tight:
            return_freed_memory()

    def factoring(self, size: int) -> AbstractContextManager[None]:
        return threaded_blas() if size >= LARGE_FACTOR else nullcontext()


class Cluster(Workers):
    """`local` takes what is too small to send, or more than the `room` that a worker has."""

    remote = True

    def __init__(self, executor: Executor, local: Threads, room: int) -> None:
        self.slots, self.threads = executor.slots, executor.threads
        self._executor, self._local, self._room = executor, local, room

    def suited_to(self, load: Load) -> Workers:
        large = load.goals > 1 and load.goals * (load.entries + _GOAL_ENTRIES) >= REMOTE_FROM
        if large and load.nbytes <= self._room and _loads_on_any_worker(load.penalty):
            return self
        return self._local.suited_to(load)

    def map(
        self,
        function: Callable[..., Generator[Any, None, None]],
        items: Sequence[Any],
        reused: Sequence[Reused] = (),
        at_once: int | None = None,
    ) -> Generator[Any, None, None]:
        for one in reused:
            if one.handle is None:
                one.handle = Shared(one.value, one.nbytes, one.prepare)
                weakref.finalize(one, one.handle.close).atexit = False
        shared = [one.handle for one in reused]
        yield from _values(self._executor.map(function, items, shared, at_once))

    def factoring(self, size: int) -> AbstractContextManager[None]:
        return self._local.factoring(size)


def _values(results: Generator[tuple[int, Any], None, None]) -> Generator[Any, None, None]:
    with closing(results):
        for _, value in results:
            yield value


def _loads_on_any_worker(value: Any) -> bool:
    """A user's own penalty need not be picklable, nor its module be installed on the workers."""
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        _KnownModules(io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
        return True
    return False


class _KnownModules(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        module = getattr(value, "__module__", None) or type(value).__module__
        if module.partition(".")[0] not in _ON_EVERY_WORKER:
            raise pickle.PicklingError(module)
        return NotImplemented
