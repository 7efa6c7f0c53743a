"""A pass on a cluster: one task for each worker's share, and a tree that adds the shares up."""

from collections import Counter
from collections.abc import Callable, Container, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from time import monotonic, sleep
from typing import Any, cast

import numpy as np
from distributed import Client, Future

from dprox.data.source import Dataset
from dprox.engine.execution.block_store import StateLost
from dprox.engine.execution.calls import Shared
from dprox.engine.execution.cluster.connection import RECOVERABLE, is_viable
from dprox.engine.execution.cluster.delivery import BlockDelivery
from dprox.engine.execution.cluster.mapping import ClusterMap
from dprox.engine.execution.cluster.placement import Placement
from dprox.engine.execution.cluster.polling import Poll
from dprox.engine.execution.cluster.pool import MOST_LOSSES, Member, WorkerPool
from dprox.engine.execution.cluster.tasks import TaskBatch, pickled, release
from dprox.engine.execution.cluster.worker import PassResult, lines_swept, merge_results
from dprox.engine.execution.jobs import Job, Total, Usage
from dprox.engine.execution.memory import budget
from dprox.engine.execution.threads import GRACE_SECONDS
from dprox.errors import ClusterError

FAN_IN = 4  # totals that one task merges
DRIVER_TOTALS = 2  # that the driver receives of a pass; the workers merge the others
PROGRESS_SECONDS = 0.5  # between questions to the workers


class _WorkersJoined(Exception):
    """So many workers have joined that the pass ends sooner if it begins again."""


@dataclass
class _Share:
    member: Member
    blocks: list[int]
    result: Future | None = None  # once it is submitted


class ClusterExecutor:
    """Tasks are bound to the worker that owns their blocks, and the driver replaces lost ones.

    Dask's retries would give a lost share whole to one worker, which lacks its blocks, and would
    leave a share with a worker that is paused or frozen.
    Shares that were finished or under way elsewhere are kept, so a loss costs one worker's share.
    """

    def __init__(
        self,
        client: Client,
        dataset: Dataset,
        memory: int | None,
        only: Container[str] | None = None,
    ) -> None:
        """`only` holds the addresses of the workers to use, if not all."""
        self.usage = Usage()
        self.cache_blocks = False
        self._client = client
        self._lines = np.diff(dataset.matrix.bounds)
        self._progress: Callable[[], list[int]] = list  # the lines that each worker has read
        self._delivery = BlockDelivery(client, dataset)
        self._pool = WorkerPool(client, self._delivery.setup(), memory, only)
        self._placement: Placement[Member] = Placement(dataset.matrix.bounds)
        self._connection = self._pool.connection
        # Released after the next submission, which Dask's batching would else hold back by 10 ms.
        self._finished: list[Future] = []
        try:
            capacities = self._pool.start()
        except BaseException:
            self._pool.close()
            raise
        self.processes = min(len(capacities), len(self._lines))
        self.threads = max(one.threads for one in capacities)
        self.slots = sum(member.cores for member in self._pool.in_use)
        # The driver sizes its own matrices by this too, and may be on a smaller machine.
        self.memory = min(budget(memory), *(one.memory for one in capacities))

    def run(self, job: Job[Total], blocks: Sequence[int] | None = None) -> Total:
        wanted = set(range(len(self._lines)) if blocks is None else map(int, blocks))
        if not wanted:
            return job.start()
        shares: list[_Share] = []
        try:
            result = merge_results(job, self._complete(job, wanted, shares))
            self._record(result, shares, is_full=blocks is None)
        except BaseException:
            _cancel(shares)
            release(self._finished)
            raise
        return cast(Total, result.total)

    def map(
        self,
        function: Callable[..., Any],
        items: Iterable[Any],
        shared: Sequence[Shared] = (),
        at_once: int | None = None,
    ) -> Generator[tuple[int, Any], None, None]:
        calls = ClusterMap(self._client, self._pool, function, list(items), shared, at_once)
        try:
            yield from calls.results(self.usage)
        finally:
            release(self._finished)

    def lines_under_way(self) -> int:
        return sum(self._progress())

    def drop(self, name: str) -> None:
        for member in self._pool.members:
            member.evict(name)

    def close(self) -> None:
        release(self._finished)
        self._pool.close()

    def _complete(self, job: Job[Any], wanted: set[int], shares: list[_Share]) -> list[PassResult]:
        losses: Counter[int] = Counter()
        while True:
            try:
                self._plan(wanted, shares)
                return self._attempt(job, shares)
            except _WorkersJoined:
                _cancel(shares)
                release(self._finished)
            except RECOVERABLE as cause:
                losses.update(self._recover(cause, shares))
                if max(losses.values(), default=0) >= MOST_LOSSES:
                    raise _too_many_losses(cause) from cause
            except ClusterError:
                raise
            except Exception as error:
                raise _earliest_error(shares, error) from None

    def _plan(self, wanted: set[int], shares: list[_Share]) -> None:
        """Add shares for the blocks that are in none."""
        members = self._pool.acquire(len(wanted))
        self.slots = sum(member.cores for member in members)
        self._discard_broken(shares)
        unowned = not set(members).issuperset(self._placement.owners)
        self._placement.assign(
            members, self._delivery.persisted_on(members, self._connection) if unowned else {}
        )
        if not shares:
            for member, moved in self._placement.rebalance(members).items():
                member.evict(moved)  # or it could serve old values if they ever came back
                self._delivery.withdraw(moved)
        missing = wanted.difference(*(share.blocks for share in shares))
        shares += [_Share(*pair) for pair in self._placement.shares(missing).items()]
        shares.sort(key=lambda share: share.blocks[0])

    def _attempt(self, job: Job[Any], shares: list[_Share]) -> list[PassResult]:
        new = [share for share in shares if share.result is None]
        blocks = {share.member: share.blocks for share in new}
        self._delivery.deliver(blocks, self._connection, self.memory)
        sent = self._connection.send(pickled(job), shares[0].member.address)
        batch = TaskBatch(self._client)
        sweeps = [
            batch.add(member.address, "sweep", member.ref, sent, own, self.cache_blocks)
            for member, own in blocks.items()
        ]
        tasks = iter(sweeps)
        leaves = [(one.member.address, one.result or next(tasks)) for one in shares]
        roots = _add_tree(batch, leaves, sent)
        futures = batch.submit([*sweeps, *roots])
        for share, future in zip(new, futures, strict=False):
            share.result = future
        release(self._finished)
        self._finished = list(set(futures[len(new) :]).difference(futures[: len(new)]))
        leases = {share.member.address: share.member.ref.lease for share in shares}
        poll = Poll(self._client, lines_swept, PROGRESS_SECONDS)
        self._progress = partial(poll.read, list(leases.values()), leases)
        try:
            return self._connection.gather(
                futures[len(new) :], partial(self._check_new_workers, shares)
            )
        finally:
            self._progress = list

    def _check_new_workers(self, shares: list[_Share]) -> None:
        """A fit makes few passes, so workers that join during a long one should not wait it out."""
        blocks = [block for share in shares for block in share.blocks]
        present = ceil(len(blocks) / len(self._pool.in_use))  # blocks for each worker
        restarted = ceil(len(blocks) / len(self._pool.members))
        if restarted < present and (lines_read := self._progress()):
            left = 1 - sum(lines_read) / self._lines[blocks].sum()
            if restarted < left * present:
                raise _WorkersJoined

    def _recover(self, cause: BaseException, shares: list[_Share]) -> list[int]:
        """Drop the shares that were lost, and return the blocks that may have caused the loss."""
        if isinstance(cause, StateLost):
            self._delivery.borrows = False
            for member in self._pool.in_use:
                if member.ref.lease in cause.args:
                    self._pool.remove(member)
        self._pool.refresh()
        gone = set(self._pool.in_use).difference(self._pool.members)
        release(self._finished)
        broken = self._discard_broken(shares)
        suspects = [block for share in broken if share.member in gone for block in share.blocks]
        return suspects if gone else list(range(len(self._lines)))

    def _discard_broken(self, shares: list[_Share]) -> list[_Share]:
        members = set(self._pool.members)
        broken = [one for one in shares if one.member not in members or not is_viable(one.result)]
        _cancel(broken)
        shares[:] = [share for share in shares if share.result is not None]
        return broken

    def _record(self, result: PassResult, shares: list[_Share], is_full: bool) -> None:
        self.usage.add(result.usage)
        self._finished += [share.result for share in shares if share.result is not None]
        members = {share.member.ref.lease: share.member for share in shares}
        for member in members.values():
            member.evictions.clear()
        if is_full and len(members) == len(shares):
            timings = {members[lease]: (lines, time) for lease, lines, time in result.timings}
            self._placement.observe(timings)


def _add_tree(batch: TaskBatch, nodes: list[tuple[str, Any]], job: Any) -> list[Any]:
    """Merge neighbours, each group on its first worker, until the driver can take what is left."""
    while len(nodes) > DRIVER_TOTALS:
        groups = [nodes[at : at + FAN_IN] for at in range(0, len(nodes), FAN_IN)]
        nodes = [_add_merge(batch, group, job) for group in groups]
    return [result for _, result in nodes]


def _add_merge(batch: TaskBatch, group: list[tuple[str, Any]], job: Any) -> tuple[str, Any]:
    address, results = group[0][0], [result for _, result in group]
    return group[0] if len(group) == 1 else (address, batch.add(address, "merge", job, *results))


def _cancel(shares: list[_Share]) -> None:
    for share in shares:
        if share.result is not None:
            share.result.release()
            share.result = None


def _earliest_error(shares: list[_Share], error: BaseException) -> BaseException:
    """Give earlier blocks a moment to find an error that comes before this one."""
    deadline = monotonic() + GRACE_SECONDS
    for result in (share.result for share in shares if share.result is not None):
        while not result.done() and monotonic() < deadline:
            sleep(0.002)
        if result.status == "error" and is_viable(result):
            return cast(BaseException, result.exception())
    return error


def _too_many_losses(cause: BaseException) -> ClusterError:
    return ClusterError(
        f"the same blocks were lost {MOST_LOSSES} times in one pass ({cause!r}): workers may be "
        "running out of memory, or chunks that were scattered to them are gone; see their logs"
    )
