"""Which workers take part in a fit: they are checked, watched and released."""

import logging
from collections import Counter
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from threading import Event
from time import monotonic
from typing import Any

from distributed import Client, Future, KilledWorker

import dprox
from dprox.engine.execution.cluster.connection import (
    POLL_SECONDS,
    RECOVERABLE,
    Connection,
    WorkersChanged,
)
from dprox.engine.execution.cluster.demand import AdaptiveDemand
from dprox.engine.execution.cluster.health import Health, setting
from dprox.engine.execution.cluster.plugin import Evictions, FitRef
from dprox.engine.execution.cluster.tasks import TaskBatch
from dprox.engine.execution.cluster.worker import WorkerCapacity
from dprox.errors import ClusterError, DproxError, InputError

MOST_LOSSES = 10  # of one block in one pass, or of one call: by then it is what kills its workers
WORKERS_PER_POLL = 4

log = logging.getLogger("dprox")


@dataclass(eq=False)
class Member:
    """A worker that takes part in a fit. One that comes back is a new member, and holds nothing."""

    address: str
    cores: int
    lease: Future  # of the task that opened the fit there; see `plugin`
    ready: bool = False
    shared: dict[str, Future] = field(default_factory=dict)  # the leases of `Shared` values
    evictions: Evictions = field(default_factory=dict)
    _serials: "count[int]" = field(default_factory=lambda: count(1))

    @property
    def ref(self) -> FitRef:
        return FitRef(str(self.lease.key), dict(self.evictions))

    def evict(self, what: str | list[int]) -> None:
        """Have it drop a name, or all it holds of some blocks, before it next uses its cache."""
        self.evictions[next(self._serials)] = what

    def release_shared(self, name: str) -> None:
        if lease := self.shared.pop(name, None):
            lease.release()


class WorkerPool:
    def __init__(
        self, client: Client, setup: bytes, memory: int | None, only: Container[str] | None
    ) -> None:
        self._client, self._setup, self._memory, self._only = client, setup, memory, only
        self._known: dict[str, Member] = {}
        self._rejected: dict[str, DproxError] = {}
        self._health, self._demand = Health(), AdaptiveDemand(client)
        self._answered = Event()  # a worker has opened the fit, or failed to
        self._refresh_at = 0.0
        self._useful_threads = 0
        self._started = False
        self.in_use: list[Member] = []
        self.connection = Connection(client, self.watch)

    @property
    def members(self) -> list[Member]:
        return [member for _, member in sorted(self._known.items()) if member.ready]

    def start(self) -> list[WorkerCapacity]:
        """Open the fit on the workers that are there. Any that cannot run the fit is an error."""
        self.acquire()
        deadline = monotonic() + setting("silent-timeout")  # a busy worker joins when it can
        while True:
            if len(self.acquire()) < len(self._known) and monotonic() < deadline:
                self._await_leases()
                continue
            with suppress(*RECOVERABLE):
                capacities = self.connection.gather([member.lease for member in self.in_use])
                self._started = True
                return capacities

    def refresh(self) -> None:
        workers = self.connection.workers()
        # The answer grows with the cluster, so larger ones are asked less often.
        self._refresh_at = monotonic() + POLL_SECONDS * max(1, len(workers) / WORKERS_PER_POLL)
        healthy = self._health.healthy(workers)
        for member in list(self._known.values()):
            if member.address in healthy:
                self._check_lease(member)
            else:
                log.info("dprox lost worker %s: the others take its work", member.address)
                self.remove(member)
        allowed = {address for address in healthy if self._only is None or address in self._only}
        running = {address for address in allowed if workers[address]["status"] == "running"}
        self._open_fit_on(sorted(running - self._known.keys() - self._rejected.keys()), workers)

    def acquire(self, useful_threads: int = 0) -> list[Member]:
        """The members, for work that so many threads could share. Waits a while for the first.

        From now on, `connection` raises `WorkersChanged` if any of them is lost.
        """
        self._refresh_if_due()
        patience, warned = setting("wait-for-workers"), False
        deadline = monotonic() + patience
        while not self.members:
            if not self._known and not warned:
                log.warning("dprox has no worker: waiting up to %.0f s for one", patience)
                self._demand.show(1)
                warned = True
            if not self._known and monotonic() > deadline:
                raise self._no_worker_error(patience)
            self._await_leases()
        self.in_use, self._useful_threads = self.members, useful_threads
        return self.in_use

    def watch(self) -> None:
        """To be called after each `POLL_SECONDS` of waiting for workers."""
        self._refresh_if_due()
        if not set(self.members).issuperset(self.in_use):
            raise WorkersChanged
        if self._only is None:
            cores = sum(member.cores for member in self.in_use)
            self._demand.note_wait(POLL_SECONDS, cores, self._useful_threads)

    def remove(self, member: Member) -> None:
        """The worker frees all that it holds for the fit, as its leases end."""
        if self._known.get(member.address) is member:
            del self._known[member.address]
            for name in list(member.shared):
                member.release_shared(name)
            member.lease.release()

    def close(self) -> None:
        self._demand.withdraw()
        for member in list(self._known.values()):
            self.remove(member)

    def _open_fit_on(self, addresses: list[str], workers: dict[str, Any]) -> None:
        hosts = Counter(worker["host"] for worker in workers.values())
        batch, tasks = TaskBatch(self._client), []
        for address in addresses:
            worker, fit = workers[address], (dprox.__version__, self._setup, self._memory)
            limits = worker["memory_limit"], worker["nthreads"], hosts[worker["host"]]
            tasks.append(batch.add(address, "open_fit", *fit, *limits))
        for address, lease in zip(addresses, batch.submit(tasks), strict=True):
            self._known[address] = Member(address, workers[address]["nthreads"], lease)
            lease.add_done_callback(lambda _: self._answered.set())

    def _await_leases(self) -> None:
        self._answered.wait(POLL_SECONDS)
        self._answered.clear()
        self.refresh()

    def _refresh_if_due(self) -> None:
        if monotonic() >= self._refresh_at:
            self.refresh()

    def _check_lease(self, member: Member) -> None:
        status = member.lease.status
        if status == "error":
            self._reject(member, member.lease.exception())
        elif status == "finished":
            member.ready = True
        elif member.ready or status != "pending":  # it was restarted, or its keys were cancelled
            self.remove(member)

    def _reject(self, member: Member, cause: BaseException) -> None:
        self.remove(member)
        if isinstance(cause, KilledWorker):
            return
        error = _rejection(member.address, cause)
        if not self._started:
            raise error from cause
        log.warning("dprox leaves a worker out: %s", error)
        self._rejected[member.address] = error

    def _no_worker_error(self, patience: float) -> ClusterError:
        reason = "".join(f" ({error})" for error in list(self._rejected.values())[-1:])
        return ClusterError(
            f"no worker was available for {patience:.0f} s{reason}: start workers, "
            "or wait longer by setting DASK_DPROX__WAIT_FOR_WORKERS"
        )


def _rejection(address: str, cause: BaseException) -> DproxError:
    if isinstance(cause, ClusterError):
        return ClusterError(f"worker {address} {cause}")
    if isinstance(cause, InputError):
        return InputError(f"on worker {address}, {cause}")
    return ClusterError(
        f"worker {address} cannot load dprox {dprox.__version__} ({cause}): "
        "install the same version of dprox-solver on every worker"
    )
