"""The one run loop. An algorithm is a generator of states; this decides when it has done enough."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from math import inf, isfinite
from time import perf_counter
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from dprox.arrays import Array
from dprox.solvers.outcome import Certificate, Record, Status
from dprox.solvers.smooth import Evaluation


class Reportable(Protocol):
    """All that the loop itself reads of a state, for the history."""

    @property
    def step(self) -> float | None: ...

    @property
    def restarted(self) -> bool: ...


class State(NamedTuple):
    """Where an algorithm on a single point stands.

    Among kinks a tangent proves little. The gradient may then be the slope of any plane that lies
    below the function, and `slack` below it at this point.
    """

    point: Evaluation
    step: float | None = None
    restarted: bool = False
    slack: float = 0.0
    inertia: tuple[float | Array, ...] = ()  # end to end, what `Method.resume` carries on from


def above(plane: Evaluation, point: Evaluation) -> State:
    """The state at this point, whose gap is to come from a plane below the function."""
    slack = point.value - plane.value - float(np.vdot(plane.gradient, point.x - plane.x))
    return State(point._replace(gradient=plane.gradient), slack=slack)


S = TypeVar("S", bound=Reportable)


@dataclass(frozen=True)
class Outcome(Generic[S]):
    """The last state that was certified (the last finite one, if there is any), and why."""

    state: S
    status: Status
    certificate: Certificate
    history: list[Record]
    n_iter: int

    @property
    def x(self: "Outcome[State]") -> Array:
        return self.state.point.x


@np.errstate(over="ignore", invalid="ignore")  # these end in a rejected step, or in a status
def run(
    states: Iterator[S],
    certify: Callable[[S], Certificate],
    *,
    max_iter: int,
    check_every: int = 1,
    patience: float = 200,
    passes: Callable[[], float] = lambda: 0.0,
    callback: Callable[[Record, S], object] | None = None,
) -> Outcome[S]:
    """Run until a state is certified as converged, or cannot be. The first state is iteration 0.

    Every `check_every`-th state and the last one are certified, recorded, and shown to `callback`,
    which stops the run by returning true. `passes` gives their number so far. The run has stalled
    when `patience` checks in a row improve nothing, or when the generator ends, unless it returns
    another `Status`.
    """
    began, history, watch, kept = perf_counter(), [], Watch(patience), None
    for iteration, state, restarted, status in _checks(states, max_iter, check_every):
        certificate = certify(state)
        if not isfinite(certificate.objective):
            kept, status = kept or (state, certificate), Status.NON_FINITE
            break
        kept = state, certificate
        seconds = perf_counter() - began
        record = Record(iteration, passes(), seconds, *certificate[:3], state.step, restarted)
        history.append(record)
        if callback and callback(record, state):
            status = Status.STOPPED
        if status := watch.verdict(certificate, status):
            break
    assert kept and status, "an algorithm yields its starting state"
    return Outcome(kept[0], status, kept[1], history, iteration)


def _checks(
    states: Iterator[S], max_iter: int, every: int
) -> Iterator[tuple[int, S, bool, Status | None]]:
    """The states to certify, with any restart since the last one, and why one is the last."""
    state, restarted = next(states), False
    for iteration in count():
        restarted |= state.restarted
        if iteration % every == 0 or iteration >= max_iter:
            yield iteration, state, restarted, Status.MAX_ITER if iteration >= max_iter else None
            restarted = False
        try:
            state = next(states)
        except StopIteration as end:
            yield iteration, state, restarted, end.value or Status.STALLED
            return


@dataclass
class Watch:
    """Counts the checks without a fall since the objective or the error last reached a new low."""

    patience: float
    objective: float = inf
    error: float = inf
    last: float = inf
    idle: int = 0

    def verdict(self, certificate: Certificate, limit: Status | None = None) -> Status | None:
        """Why to stop at this point, if at all. `limit` is a reason that the caller has."""
        if not isfinite(certificate.objective):
            return Status.NON_FINITE
        if certificate.converged:
            return Status.CONVERGED
        if limit or certificate.imprecise:
            return Status.IMPRECISE if certificate.imprecise else limit
        error = certificate.stationarity if certificate.gap is None else certificate.gap
        self.idle += not certificate.objective < self.last  # as on the way back from an overshoot
        self.last = certificate.objective
        if certificate.objective < self.objective:
            self.objective, self.idle = certificate.objective, 0
        if error is not None and error < self.error:
            self.error, self.idle = error, 0
        return Status.STALLED if self.idle >= self.patience else None
