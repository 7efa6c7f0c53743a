"""Several solvers taking turns, so that each pass over the data serves them all.

A solver is written as if it had the design to itself. It runs as a coroutine, which is suspended
whenever it needs a pass until all the others need one too.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar, cast

from greenlet import getcurrent, greenlet

from dprox.arrays import Array
from dprox.losses.base import Loss
from dprox.solvers.fitting.design import Design, Points, Sums

Result = TypeVar("Result")
Question = TypeVar("Question")
Reply = TypeVar("Reply")
Answer = TypeVar("Answer")


def together(
    solvers: Sequence[Generator[Question, Reply, Answer]],
    reply: Callable[[list[Question]], Iterable[Reply]],
) -> list[Answer]:
    """What each generator returns. One call of `reply` serves all that they yield in a turn."""
    results: dict[int, Answer] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(solvers)))
    while True:
        asked = {}
        for number, sent in replies.items():
            try:
                asked[number] = solvers[number].send(sent)
            except StopIteration as end:
                results[number] = end.value
        if not asked:
            return [results[number] for number in range(len(solvers))]
        replies = dict(zip(asked, reply(list(asked.values())), strict=True))


class _Shared:
    """The design, as one of the coroutines sees it."""

    def __init__(self, design: Design) -> None:
        self.turn = 0
        self._design = design
        self._conductor = getcurrent()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._design, name)

    def evaluate(self, loss: Loss, points: Points) -> Iterator[Sums]:
        return iter(self._conductor.switch(points))

    def hessian(self, *request: Any) -> Callable[[], Array]:
        answer, turn = self._design.hessian(*request), self.turn

        def after_a_pass() -> Array:
            if self.turn == turn:
                self._conductor.switch(None)
            return answer()

        return after_a_pass


def in_lockstep(
    design: Design, loss: Loss, solvers: Sequence[Callable[[Design], Result]]
) -> list[Result]:
    """Each solver's result. They may evaluate this loss, and request Hessians."""
    if len(solvers) == 1:
        return [solvers[0](design)]
    shared = _Shared(design)
    coroutines = [greenlet(solver) for solver in solvers]
    try:
        said = [coroutine.switch(cast(Design, shared)) for coroutine in coroutines]
        while waiting := [k for k, coroutine in enumerate(coroutines) if not coroutine.dead]:
            asked = [said[k] for k in waiting if said[k] is not None]
            sums = iter(list(design.evaluate(loss, Points.joined(*asked))) if asked else ())
            shared.turn += 1
            for k in waiting:
                said[k] = coroutines[k].switch(list(islice(sums, len(said[k] or ()))))
        return said
    finally:
        for coroutine in coroutines:
            coroutine.throw()  # unwinds any that a failure left suspended
