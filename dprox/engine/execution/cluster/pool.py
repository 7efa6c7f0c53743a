"""Which workers take part in a fit: they are checked, admitted, watched and let go."""

import logging
from collections import Counter
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from time import monotonic, sleep
from typing import Any

from distributed import Client, Future, KilledWorker

import dprox
from dprox.engine.execution.cluster.connection import (
    DISRUPTIONS,
    POLL_SECONDS,
    Connection,
    Disrupted,
    linger,
)
from dprox.engine.execution.cluster.health import Health, setting
from dprox.engine.execution.cluster.host import Chores, Ticket
from dprox.engine.execution.cluster.tasks import Batch
from dprox.engine.execution.cluster.worker import Offer
from dprox.errors import ClusterError, DproxError, InputError

CLOSE_SECONDS = 1.0
WORKERS_PER_POLL = 4

log = logging.getLogger("dprox")


@dataclass(eq=False)
class Member:
    """One worker's stay in a fit. A worker that comes back is a new member, and holds nothing."""

    address: str
    lease: Future
    admitted: bool = False
    chores: Chores = field(default_factory=dict)
    _serials: "count[int]" = field(default_factory=lambda: count(1))

    @property
    def ticket(self) -> Ticket:
        return Ticket(str(self.lease.key), dict(self.chores))

    def forget(self, what: str | list[int]) -> None:
        """Have it drop a name, or all it holds of some blocks, before its next task."""
        self.chores[next(self._serials)] = what


class WorkerPool:
    def __init__(
        self, client: Client, setup: bytes, memory: int | None, only: Container[str] | None
    ) -> None:
        self._client, self._setup, self._memory, self._only = client, setup, memory, only
        self._known: dict[str, Member] = {}
        self._refused: dict[str, DproxError] = {}
        self._health = Health()
        self._refresh_at = 0.0
        self._started = False
        self.engaged: list[Member] = []
        self.connection = Connection(client, self._watch)

    @property
    def members(self) -> list[Member]:
        return [member for _, member in sorted(self._known.items()) if member.admitted]

    def start(self) -> list[Offer]:
        """Admit the workers that are there. Any that cannot run the fit is an error."""
        self.engage()
        deadline = monotonic() + setting("silent-timeout")  # a busy worker joins when it can
        while True:
            self.engage()
            if len(self.members) < len(self._known) and monotonic() < deadline:
                self._await_leases()
                continue
            with suppress(*DISRUPTIONS):
                offers = self.connection.gather([member.lease for member in self.engaged])
                self._started = True
                return offers

    def refresh(self) -> None:
        workers = self.connection.workers()
        # The answer grows with the cluster, so larger ones are asked less often.
        self._refresh_at = monotonic() + POLL_SECONDS * max(1, len(workers) / WORKERS_PER_POLL)
        healthy = self._health.healthy(workers)
        for member in list(self._known.values()):
            if member.address not in healthy:
                self.evict(member)
            else:
                self._check_lease(member)
        allowed = {address for address in healthy if self._only is None or address in self._only}
        running = {address for address in allowed if workers[address]["status"] == "running"}
        self._invite(running - self._known.keys() - self._refused.keys(), workers)

    def engage(self) -> list[Member]:
        """The members whose loss now disrupts `connection`. Waits a while for the first."""
        self._refresh_if_due()
        patience, demand = setting("wait-for-workers"), None
        deadline = monotonic() + patience
        while not self.members:
            if not self._known and demand is None:
                log.warning("dprox has no worker: waiting up to %.0f s for one", patience)
                demand = self._client.submit(int, pure=False)  # an adaptive cluster scales up
            if not self._known and monotonic() > deadline:
                raise self._abandoned(patience)
            self._await_leases()
        self.engaged = self.members
        return self.engaged

    def evict(self, member: Member) -> None:
        if self._known.get(member.address) is member:
            del self._known[member.address]
            member.lease.release()

    def close(self) -> None:
        """Free the workers now. One that does not answer frees itself when its lease ends."""
        batch = Batch(self._client)
        if self._client.status == "running":
            tasks = [batch.add(one.address, "close_fit", one.ticket.lease) for one in self.members]
            linger(batch.submit(tasks), CLOSE_SECONDS)
        for member in list(self._known.values()):
            self.evict(member)

    def _invite(self, addresses: set[str], workers: dict[str, Any]) -> None:
        hosts = Counter(worker["host"] for worker in workers.values())
        batch, order = Batch(self._client), sorted(addresses)
        common = ("open_fit", dprox.__version__, self._setup, self._memory)
        leases = batch.submit(
            [batch.add(one, *common, hosts[workers[one]["host"]]) for one in order]
        )
        self._known |= {one: Member(one, lease) for one, lease in zip(order, leases, strict=True)}

    def _await_leases(self) -> None:
        if not self._known:
            sleep(POLL_SECONDS)
        linger([member.lease for member in self._known.values()], POLL_SECONDS)
        self.refresh()

    def _refresh_if_due(self) -> None:
        if monotonic() >= self._refresh_at:
            self.refresh()

    def _watch(self) -> None:
        self._refresh_if_due()
        if not set(self.members).issuperset(self.engaged):
            raise Disrupted

    def _check_lease(self, member: Member) -> None:
        status = member.lease.status
        if status == "error":
            self._refuse(member, member.lease.exception())
        elif status == "finished":
            member.admitted = True
        elif member.admitted or status != "pending":  # it was restarted, or its keys were cancelled
            self.evict(member)

    def _refuse(self, member: Member, cause: BaseException) -> None:
        self.evict(member)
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
