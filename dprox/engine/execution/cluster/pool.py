"""Which workers take part in a fit: they are checked, admitted, watched and let go."""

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
    DISRUPTIONS,
    POLL_SECONDS,
    Connection,
    Disrupted,
)
from dprox.engine.execution.cluster.demand import Demand
from dprox.engine.execution.cluster.health import Health, setting
from dprox.engine.execution.cluster.plugin import Evictions, FitRef
from dprox.engine.execution.cluster.tasks import Batch
from dprox.engine.execution.cluster.worker import WorkerCapacity
from dprox.errors import ClusterError, DproxError, InputError

MOST_LOSSES = 10  # of one block in one pass, or of one call: by then it is what kills its workers
WORKERS_PER_POLL = 4

log = logging.getLogger("dprox")


@dataclass(eq=False)
class Member:
    """One worker's stay in a fit. A worker that comes back is a new member, and holds nothing."""

    address: str
    cores: int
    lease: Future
    admitted: bool = False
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
        self._refused: dict[str, DproxError] = {}
        self._health, self._demand = Health(), Demand(client)
        self._answered = Event()  # a worker has opened the fit, or failed to
        self._refresh_at = 0.0
        self._useful_threads = 0
        self._started = False
        self.enlisted: list[Member] = []
        self.connection = Connection(client, self.watch)

    @property
    def members(self) -> list[Member]:
        return [member for _, member in sorted(self._known.items()) if member.admitted]

    def start(self) -> list[WorkerCapacity]:
        """Admit the workers that are there. Any that cannot run the fit is an error."""
        self.enlist()
        deadline = monotonic() + setting("silent-timeout")  # a busy worker joins when it can
        while True:
            if len(self.enlist()) < len(self._known) and monotonic() < deadline:
                self._await_leases()
                continue
            with suppress(*DISRUPTIONS):
                capacities = self.connection.gather([member.lease for member in self.enlisted])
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
        self._open_fit_on(sorted(running - self._known.keys() - self._refused.keys()), workers)

    def enlist(self, useful_threads: int = 0) -> list[Member]:
        """The members, for work that so many threads could share. Waits a while for the first.

        From now on, the loss of any of them disrupts `connection`.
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
                raise self._abandoned(patience)
            self._await_leases()
        self.enlisted, self._useful_threads = self.members, useful_threads
        return self.enlisted

    def watch(self) -> None:
        """To be called after each `POLL_SECONDS` of waiting for workers."""
        self._refresh_if_due()
        if not set(self.members).issuperset(self.enlisted):
            raise Disrupted
        if self._only is None:
            cores = sum(member.cores for member in self.enlisted)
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
        batch, tasks = Batch(self._client), []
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
            self._refuse(member, member.lease.exception())
        elif status == "finished":
            member.admitted = True
        elif member.admitted or status != "pending":  # it was restarted, or its keys were cancelled
            self.remove(member)

    def _refuse(self, member: Member, cause: BaseException) -> None:
        self.remove(member)
        if isinstance(cause, KilledWorker):
            return
        error = _refusal(member.address, cause)
        if not self._started:
            raise error from cause
        log.warning("dprox leaves a worker out: %s", error)
        self._refused[member.address] = error

    def _abandoned(self, patience: float) -> ClusterError:
        reason = "".join(f" ({error})" for error in list(self._refused.values())[-1:])
        return ClusterError(
            f"no worker was available for {patience:.0f} s{reason}: start workers, "
            "or wait longer by setting DASK_DPROX__WAIT_FOR_WORKERS"
        )


def _refusal(address: str, cause: BaseException) -> DproxError:
    if isinstance(cause, ClusterError):
        return ClusterError(f"worker {address} {cause}")
    if isinstance(cause, InputError):
        return InputError(f"on worker {address}, {cause}")
    return ClusterError(
        f"worker {address} cannot load dprox {dprox.__version__} ({cause}): "
        "install the same version of dprox-solver on every worker"
    )
