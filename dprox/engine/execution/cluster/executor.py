"""A pass on a cluster: one task for each worker's share, and a tree that adds the shares up."""

import logging
from collections import Counter
from collections.abc import Callable, Container, Generator, Iterable, Sequence
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any, cast

import cloudpickle
from distributed import Client, Future

from dprox.data.source import Dataset
from dprox.engine.execution.block_store import Lost
from dprox.engine.execution.calls import Shared
from dprox.engine.execution.cluster.connection import DISRUPTIONS, linger
from dprox.engine.execution.cluster.meter import PassMeter
from dprox.engine.execution.cluster.placement import Placement
from dprox.engine.execution.cluster.pool import Member, WorkerPool
from dprox.engine.execution.cluster.supply import Supply
from dprox.engine.execution.cluster.tasks import Batch
from dprox.engine.execution.cluster.worker import Report, merge_reports
from dprox.engine.execution.jobs import Job, Total, Usage
from dprox.engine.execution.memory import budget
from dprox.engine.execution.threads import GRACE_SECONDS
from dprox.errors import ClusterError

FAN_IN = 4
DRIVER_INTAKE = 2  # totals per pass
MOST_LOSSES = 10  # of one block in one pass: by then it is the block that kills its workers

log = logging.getLogger("dprox")


@dataclass
class _Share:
    member: Member
    blocks: list[int]
    report: Future | None = None  # once it is submitted


class ClusterExecutor:
    """Tasks are bound to the worker that owns their blocks, and the driver replaces lost ones.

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
        self._meter: PassMeter | None = None
        self._supply = Supply(client, dataset)
        self._pool = WorkerPool(client, self._supply.setup(), memory, only)
        self._placement: Placement[Member] = Placement(dataset.matrix.bounds)
        self._connection = self._pool.connection
        self._spent: list[Future] = []
        self._shared: set[tuple[Member, str]] = set()
        try:
            offers = self._pool.start()
        except BaseException:
            self._pool.close()
            raise
        self.processes = min(len(offers), len(self._placement.owners))
        self.threads = max(offer.threads for offer in offers)
        self.slots = sum(offer.slots for offer in offers)
        # The driver sizes its own matrices by this too, and may be on a smaller machine.
        self.memory = min(budget(memory), *(offer.memory for offer in offers))

    def run(self, job: Job[Total], blocks: Sequence[int] | None = None) -> Total:
        wanted = set(range(len(self._placement.owners)) if blocks is None else map(int, blocks))
        if not wanted:
            return job.start()
        shares: list[_Share] = []
        try:
            report = merge_reports(job, self._complete(cloudpickle.dumps(job), wanted, shares))
            self._conclude(report, shares, is_full=blocks is None)
        except BaseException:
            _release(shares)
            self._release_spent()
            raise
        return cast(Total, report.total)

    def map(
        self,
        function: Callable[..., Any],
        items: Iterable[Any],
        shared: Sequence[Shared] = (),
        at_once: int | None = None,
    ) -> Generator[tuple[int, Any], None, None]:
        unfinished = dict(enumerate(items))
        running: dict[int, tuple[Member, Future]] = {}
        losses: Counter[int] = Counter()
        try:
            while unfinished:
                try:
                    members = self._pool.engage()
                    for at, (member, future) in list(running.items()):
                        if member not in members or not _is_viable(future):
                            running.pop(at)[1].release()
                            losses[at] += 1
                    for at in [at for at in unfinished if at not in running]:
                        load = Counter(member for member, _ in running.values())
                        member = min(members, key=load.__getitem__)
                        if load[member] >= (at_once or self.slots):
                            break
                        running[at] = member, self._call(member, function, unfinished[at], shared)
                    done = [at for at, (_, future) in running.items() if future.done()]
                    for at in done:
                        [(result, usage)] = self._connection.gather([running[at][1]])
                        running.pop(at)[1].release()
                        del unfinished[at]
                        self.usage.add(usage)
                        yield from ((at, value) for value in result)
                    sleep(0 if done else 0.005)
                except DISRUPTIONS as cause:
                    self._recover(cause, [])
                if max(losses.values(), default=0) >= MOST_LOSSES:
                    raise _gave_up(Lost())
        finally:
            for _, future in running.values():
                future.release()

    def _call(self, member: Member, function: Any, item: Any, shared: Sequence[Shared]) -> Future:
        def submit(task: str, name: Any, value: Any) -> list[Future]:
            batch = Batch(self._client)
            sent = self._connection.send(cloudpickle.dumps(value), member.address)
            return batch.submit([batch.add(member.address, task, member.ticket, name, sent)])

        for one in shared:
            if (member, one.name) not in self._shared:
                one.on_close.add(self.drop)
                value = one.value, one.nbytes, one.prepare
                self._connection.gather(submit("share", one.name, value))
                self._shared.add((member, one.name))
        return submit("call", [one.name for one in shared], (function, item))[0]

    def lines_under_way(self) -> int:
        return meter.read() if (meter := self._meter) else 0

    def drop(self, name: str) -> None:
        for member in self._pool.members:
            member.forget(name)

    def close(self) -> None:
        self._release_spent()
        self._pool.close()

    def _complete(self, job: bytes, wanted: set[int], shares: list[_Share]) -> list[Report]:
        losses: Counter[int] = Counter()
        while True:
            try:
                self._plan(wanted, shares)
                return self._attempt(job, shares)
            except DISRUPTIONS as cause:
                losses.update(self._recover(cause, shares))
                if max(losses.values(), default=0) >= MOST_LOSSES:
                    raise _gave_up(cause) from cause
            except ClusterError:
                raise
            except Exception as error:
                raise _earliest_error(shares, error) from None

    def _plan(self, wanted: set[int], shares: list[_Share]) -> None:
        """Add shares for the blocks that are in none."""
        members = self._pool.engage()
        self._discard_broken(shares)
        orphaned = not set(members).issuperset(self._placement.owners)
        self._placement.settle(
            members, self._supply.homes(members, self._connection) if orphaned else {}
        )
        if not shares:
            for member, moved in self._placement.rebalance(members).items():
                member.forget(moved)  # or it could serve old values if they ever came back
                self._supply.withdraw(moved)
        missing = wanted.difference(*(share.blocks for share in shares))
        shares += [_Share(*pair) for pair in self._placement.shares(missing).items()]
        shares.sort(key=lambda share: share.blocks[0])

    def _attempt(self, job: bytes, shares: list[_Share]) -> list[Report]:
        new = [share for share in shares if share.report is None]
        self._supply.deliver({one.member: one.blocks for one in new}, self._connection, self.memory)
        sent = self._connection.send(job, shares[0].member.address)
        batch = Batch(self._client)
        sweeps = [self._sweep_task(batch, share, sent) for share in new]
        tasks = iter(sweeps)
        leaves = [(one.member.address, one.report or next(tasks)) for one in shares]
        roots = _add_tree(batch, leaves, sent)
        futures = batch.submit([*sweeps, *roots])
        for share, future in zip(new, futures, strict=False):
            share.report = future
        self._release_spent()
        self._spent = list(set(futures[len(new) :]).difference(futures[: len(new)]))
        leases = {share.member.address: share.member.ticket.lease for share in shares}
        self._meter = PassMeter(self._client, leases)
        try:
            return self._connection.gather(futures[len(new) :])
        finally:
            self._meter = None

    def _release_spent(self) -> None:
        """Left until the next submission, or Dask's batching would hold that back by 10 ms."""
        while self._spent:
            self._spent.pop().release()

    def _sweep_task(self, batch: Batch, share: _Share, job: bytes | Future) -> Any:
        member = share.member
        return batch.add(
            member.address, "sweep", member.ticket, job, share.blocks, self.cache_blocks
        )

    def _recover(self, cause: BaseException, shares: list[_Share]) -> list[int]:
        """Let go of what the disruption broke, and return the blocks that may have caused it."""
        if isinstance(cause, Lost):
            self._supply.borrows = False
            for member in self._pool.engaged:
                if member.ticket.lease in cause.args:
                    self._pool.evict(member)
        self._pool.refresh()
        gone = set(self._pool.engaged).difference(self._pool.members)
        for member in gone:
            log.info("dprox lost worker %s: the others take its blocks", member.address)
        self._release_spent()
        broken = self._discard_broken(shares)
        suspects = [block for share in broken if share.member in gone for block in share.blocks]
        return suspects if gone else list(range(len(self._placement.owners)))

    def _discard_broken(self, shares: list[_Share]) -> list[_Share]:
        members = set(self._pool.members)
        broken = [one for one in shares if one.member not in members or not _is_viable(one.report)]
        _release(broken)
        shares[:] = [share for share in shares if share.report is not None]
        return broken

    def _conclude(self, report: Report, shares: list[_Share], is_full: bool) -> None:
        self.usage.add(report.usage)
        self._spent += [share.report for share in shares if share.report is not None]
        members = {share.member.ticket.lease: share.member for share in shares}
        for member in members.values():
            member.chores.clear()
        if is_full and len(members) == len(shares):
            efforts = {members[lease]: (lines, time) for lease, lines, time in report.efforts}
            self._placement.observe(efforts)


def _add_tree(batch: Batch, nodes: list[tuple[str, Any]], job: bytes | Future) -> list[Any]:
    """Merge neighbours, each group on its first worker, until the driver can take what is left."""
    while len(nodes) > DRIVER_INTAKE:
        groups = [nodes[at : at + FAN_IN] for at in range(0, len(nodes), FAN_IN)]
        nodes = [_add_merge(batch, group, job) for group in groups]
    return [report for _, report in nodes]


def _add_merge(batch: Batch, group: list[tuple[str, Any]], job: bytes | Future) -> tuple[str, Any]:
    address, reports = group[0][0], [report for _, report in group]
    return group[0] if len(group) == 1 else (address, batch.add(address, "merge", job, *reports))


def _is_viable(report: Future | None) -> bool:
    if report is not None and report.status == "error":
        return not isinstance(report.exception(), DISRUPTIONS)  # a job's own error is final
    return report is not None and report.status in ("pending", "finished")


def _release(shares: list[_Share]) -> None:
    for share in shares:
        if share.report is not None:
            share.report.release()
            share.report = None


def _earliest_error(shares: list[_Share], error: BaseException) -> BaseException:
    """Give earlier blocks a moment to find an error that comes before this one."""
    deadline = monotonic() + GRACE_SECONDS
    for report in (share.report for share in shares if share.report is not None):
        linger([report], deadline - monotonic())
        if report.status == "error" and _is_viable(report):
            return cast(BaseException, report.exception())
    return error


def _gave_up(cause: BaseException) -> ClusterError:
    return ClusterError(
        f"the same blocks were lost {MOST_LOSSES} times in one pass ({cause!r}): workers may be "
        "running out of memory, or chunks that were scattered to them are gone; see their logs"
    )
