"""`Executor.map` on a cluster: a task for each call, handed to the next worker with a free thread.

Dask's own queue takes only tasks that may run anywhere. It would also keep calls with the first
worker that holds their large input, and leave them with one that is paused or frozen.
"""

import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future

from dprox.engine.execution.calls import Shared
from dprox.engine.execution.cluster.connection import (
    POLL_SECONDS,
    RECOVERABLE,
    WorkersChanged,
    is_viable,
)
from dprox.engine.execution.cluster.polling import Poll
from dprox.engine.execution.cluster.pool import MOST_LOSSES, Member, WorkerPool
from dprox.engine.execution.cluster.tasks import TaskBatch, pickled
from dprox.engine.execution.cluster.worker import YIELDED, yielded_since
from dprox.engine.execution.jobs import Usage
from dprox.errors import ClusterError

INTERIM_SECONDS = 2.0  # between fetches of what running calls have yielded


@dataclass
class _Call:
    position: int
    member: Member
    future: Future
    delivered: int = 0  # results

    def new_results(self, first: int, results: list[Any]) -> Iterator[tuple[int, Any]]:
        """Of these, which begin with its result number `first`."""
        for result in results[self.delivered - first :]:
            self.delivered += 1
            yield self.position, result


class ClusterMap:
    def __init__(
        self,
        client: Client,
        pool: WorkerPool,
        function: Callable[..., Any],
        items: Sequence[Any],
        shared: Sequence[Shared],
        at_once: int | None,
    ) -> None:
        self._client, self._pool, self._connection = client, pool, pool.connection
        self._items, self._shared, self._at_once = items, shared, at_once
        self._function = pickled(function)
        self._waiting = list(range(len(items)))
        self._calls: list[_Call] = []
        self._losses: Counter[int] = Counter()
        self._one_ended = threading.Event()
        self._poll = self._new_poll()

    def results(self, usage: Usage) -> Generator[tuple[int, Any], None, None]:
        try:
            while self._waiting or self._calls:
                try:
                    self._one_ended.clear()
                    members = self._pool.acquire(len(self._waiting) + len(self._calls))
                    self._requeue_lost(members)
                    ended = [call for call in self._calls if call.future.done()]
                    self._submit(members, busy=[call for call in self._calls if call not in ended])
                    yield from self._final_results(ended, usage) if ended else self._wait()
                except RECOVERABLE:
                    self._pool.refresh()
        finally:
            for call in self._calls:
                call.future.release()

    def _requeue_lost(self, members: list[Member]) -> None:
        lost = [c for c in self._calls if c.member not in members or not is_viable(c.future)]
        for call in lost:
            self._calls.remove(call)
            call.future.release()
            self._waiting = sorted([call.position, *self._waiting])
            self._poll = self._new_poll()  # a frozen worker never answers the last
            self._losses[call.position] += 1
            if self._losses[call.position] >= MOST_LOSSES:
                raise ClusterError(
                    f"the same task was lost {MOST_LOSSES} times: workers may be running out of "
                    "memory; see their logs"
                )
        if lost:
            raise WorkersChanged  # the cause may be a worker that is still among the members

    def _submit(self, members: list[Member], busy: list[_Call]) -> None:
        """Fill the free threads, in one message."""
        load = Counter(call.member for call in busy)
        free = [
            (nth, member)
            for member in members
            for nth in range(load[member], min(member.cores, self._at_once or member.cores))
        ]
        chosen = [member for _, member in sorted(free, key=lambda slot: slot[0])]
        if not (chosen := chosen[: len(self._waiting)]):
            return
        batch, send = TaskBatch(self._client), self._connection.send
        shared_tasks = self._add_shared_values(batch, list(dict.fromkeys(chosen)))
        function, tasks = send(self._function, chosen[0].address), []
        for member, position in zip(chosen, self._waiting, strict=False):
            names = [
                shared_tasks.get((member, one)) or member.shared[one.name] for one in self._shared
            ]
            item = send(pickled(self._items[position]), member.address)
            tasks.append(
                batch.add(member.address, "call", member.ref.lease, function, item, *names)
            )
        futures = batch.submit([*tasks, *shared_tasks.values()])
        for (member, one), lease in zip(shared_tasks, futures[len(tasks) :], strict=True):
            member.shared[one.name] = lease
            one.on_close.add(member.release_shared)
        for member, future in zip(chosen, futures, strict=False):
            self._calls.append(_Call(self._waiting.pop(0), member, future))
            future.add_done_callback(lambda _: self._one_ended.set())

    def _add_shared_values(
        self, batch: TaskBatch, members: list[Member]
    ) -> dict[tuple[Member, Shared], Any]:
        """A value goes to one of the workers that lack it, and Dask copies it to the others."""
        tasks: dict[tuple[Member, Shared], Any] = {}
        for one in self._shared:
            if lacking := [m for m in members if not is_viable(m.shared.get(one.name))]:
                fields = one.value, one.nbytes, one.prepare
                sent = self._connection.send(pickled(fields), lacking[0].address)
                tasks |= {
                    (m, one): batch.add(m.address, "keep_shared", m.ref, sent) for m in lacking
                }
        return tasks

    def _final_results(self, ended: list[_Call], usage: Usage) -> Iterator[tuple[int, Any]]:
        failed = [call for call in ended if call.future.status == "error"]
        ended = [call for call in ended if call not in failed]
        outcomes = self._connection.gather([call.future for call in ended]) if ended else []
        for call, (results, used) in zip(ended, outcomes, strict=True):
            self._calls.remove(call)
            call.future.release()
            usage.add(used)
            yield from call.new_results(0, results)
        if failed:
            error = failed[0].future.exception()
            yield from failed[0].new_results(0, vars(error).pop(YIELDED, []))
            raise error.with_traceback(failed[0].future.traceback())

    def _wait(self) -> Iterator[tuple[int, Any]]:
        """For a call to end, or else a moment, after which it gives what they have yielded."""
        if self._one_ended.wait(POLL_SECONDS):
            return
        self._pool.watch()
        calls = {call.future.key: call for call in self._calls}
        counts = {key: call.delivered for key, call in calls.items()}
        for answer in self._poll.read(counts, {call.member.address for call in self._calls}):
            for key in answer.keys() & calls.keys():
                yield from calls[key].new_results(*answer[key])

    def _new_poll(self) -> Poll:
        return Poll(self._client, yielded_since, INTERIM_SECONDS, delay=INTERIM_SECONDS)
