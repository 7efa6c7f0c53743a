"""Tells an adaptive cluster that a fit could use more workers."""

from uuid import uuid4

import dask
from dask.utils import parse_timedelta
from distributed import Client, Future

from dprox.engine.execution.cluster.tasks import release

MOST_PLACEHOLDERS = 10_000


class AdaptiveDemand:
    """Dask sizes a cluster by the tasks that wait, and a fit only has tasks that run.

    So the work to come is shown as placeholders: tasks that need a resource which no worker has.
    A fit is expected to need as much work again as the driver has waited for so far.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._placeholders: list[Future] = []
        self._work = 0.0  # in seconds of one thread

    def note_wait(self, seconds: float, threads: int, useful_threads: int) -> None:
        """So many threads were busy for this long, with work that `useful_threads` could share."""
        self._work += seconds * threads
        target = _seconds("distributed.adaptive.target-duration")  # of work for each thread
        if useful_threads > threads and self._work > threads * target:
            each = _seconds("distributed.scheduler.unknown-task-duration")
            wanted = min(self._work / target, useful_threads)
            self.show(round(wanted * max(target / each, 1)))

    def show(self, count: int) -> None:
        """Have at least so many placeholders."""
        more = range(min(count, MOST_PLACEHOLDERS) - len(self._placeholders))
        keys = [f"dprox-placeholder-{uuid4().hex}" for _ in more]
        if keys:
            self._placeholders += self._client.map(int, more, key=keys, resources={"dprox-more": 1})

    def withdraw(self) -> None:
        release(self._placeholders)


def _seconds(setting: str) -> float:
    return float(parse_timedelta(dask.config.get(setting)))
