"""Every wait for the cluster. None lasts for ever, whatever freezes or dies."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, wait
from functools import partial
from itertools import count
from typing import Any

from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

from dprox.engine.execution.block_store import StateLost
from dprox.engine.execution.cluster.health import setting
from dprox.engine.execution.cluster.internals import ask_scheduler_info, start_on_loop
from dprox.engine.execution.cluster.tasks import Pickled
from dprox.errors import ClusterError

POLL_SECONDS = 0.2
INLINE_BYTES = 2**18  # larger arguments are sent once, not once for each task
_NO_SCHEDULER = "the connection to the Dask scheduler was lost"


class WorkersChanged(Exception):
    """The workers changed, so what was under way has to be planned again."""


RECOVERABLE = (
    WorkersChanged,
    StateLost,
    KilledWorker,
    CommClosedError,
    CancelledError,
    asyncio.CancelledError,
)


class Connection:
    """The driver's connection to the cluster.

    While it waits for workers it calls `watch`, which raises if the wait may never end.
    """

    def __init__(self, client: Client, watch: Callable[[], None]) -> None:
        self._client, self._watch = client, watch

    def workers(self) -> dict[str, Any]:
        """What the scheduler knows of each, by address."""
        return dict(self._ask(partial(ask_scheduler_info, self._client))["workers"])

    def holders(self, futures: list[Future]) -> dict[Any, list[str]]:
        return dict(self._ask(partial(self._client.who_has, futures)))

    def gather(self, futures: list[Future], *checks: Callable[[], None]) -> list[Any]:
        """It calls `checks` too. If one raises, the request lasts until a future is released."""
        request = partial(self._client.gather, futures, asynchronous=True)
        return list(self._wait_for(request, self._watch, *checks))

    def send(self, payload: Pickled, address: str) -> Pickled | Future:
        """An argument for tasks: the pickle itself if it is small, else a copy on this worker."""
        outline, arrays = payload
        if len(outline) + sum(map(len, arrays)) <= INLINE_BYTES:
            return payload
        request = partial(self._client.scatter, [payload], [address], hash=False, asynchronous=True)
        try:
            return self._wait_for(request, self._watch)[0]
        except (OSError, KeyError) as error:  # the worker left before the copy arrived
            raise StateLost from error

    def _ask(self, question: Callable[[], Awaitable[Any]]) -> Any:
        patience, polls = setting("scheduler-timeout"), count()

        def check() -> None:
            if self._client.status != "running":
                raise ClusterError(_NO_SCHEDULER)
            if next(polls) * POLL_SECONDS > patience:  # not by the clock: a driver can be suspended
                raise ClusterError(
                    f"the Dask scheduler gave no answer for {patience:.0f} s: restart it, "
                    "or wait longer by setting DASK_DPROX__SCHEDULER_TIMEOUT"
                )

        check()
        try:
            return self._wait_for(question, check)
        except OSError as error:
            raise ClusterError(_NO_SCHEDULER) from error

    def _wait_for(self, request: Callable[[], Awaitable[Any]], *checks: Callable[[], None]) -> Any:
        outcome = start_on_loop(self._client, request)
        while not (outcome.cancelled() or wait([outcome], POLL_SECONDS).done):
            for check in checks:
                check()
        return outcome.result()


def is_viable(task: Future | None) -> bool:
    """Whether it has given, or may still give, its final outcome. A job's own error is final."""
    if task is not None and task.status == "error":
        return not isinstance(task.exception(), RECOVERABLE)
    return task is not None and task.status in ("pending", "finished")
