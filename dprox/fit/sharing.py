"""Several fits of one matrix, such as a cohort's traits, that read it together.

Each fit has a thread, but only one runs at a time, so it has all cores and most of the memory. It
stops when it needs a pass over the columns. Once all have stopped, one pass serves them all.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar, copy_context
from dataclasses import replace
from itertools import islice
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from dprox.arrays import Array
from dprox.engine.execution.jobs import Executor
from dprox.engine.reductions.panels import EachPanel

T = TypeVar("T")


class _Wish(NamedTuple):
    job: EachPanel
    executor: Executor


class Sharer:
    """One of `count` fits. Its thread and the leading one hand each other messages in turn."""

    def __init__(self, call: Callable[[], Any], count: int) -> None:
        self.count, self.result = count, None
        self._call = call
        self._to_fit: SimpleQueue[Any] = SimpleQueue()
        self._to_leader: SimpleQueue[Any] = SimpleQueue()
        self._thread = threading.Thread(target=copy_context().run, args=[self._run], daemon=True)

    def run_pass(self, job: EachPanel, executor: Executor) -> list[Array]:
        """Called by the fit, in place of `job.run(executor)`."""
        self._to_leader.put(_Wish(job, executor))
        answer: list[Array] | BaseException = self._to_fit.get()
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def resume(self, answer: list[Array] | BaseException | None) -> _Wish | None:
        """Let the fit start, or go on with this answer, until it needs a pass or ends."""
        if answer is None:
            self._thread.start()
        else:
            self._to_fit.put(answer)
        message: _Wish | BaseException | None = self._to_leader.get()
        if isinstance(message, BaseException):
            raise message
        return message

    def cancel(self, wait: bool) -> None:
        """The fit ends at its next pass."""
        self._to_fit.put(CancelledError())
        if wait and self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        current_sharer.set(self)
        try:
            self.result = self._call()
        except BaseException as error:
            self._to_leader.put(error)
        else:
            self._to_leader.put(None)


current_sharer: ContextVar[Sharer | None] = ContextVar("sharer", default=None)


def share_passes(calls: Sequence[Callable[[], T]]) -> list[T]:
    """What these fits return. They must all have the same matrix.

    A shared pass is counted for one of them. Fits of data that is read by rows run one by one.
    """
    if len(calls) == 1:
        return [calls[0]()]
    sharers, interrupted = [Sharer(call, len(calls)) for call in calls], False
    answers: dict[Sharer, Any] = dict.fromkeys(sharers)
    try:
        while answers:
            wishes = {one: wish for one in list(answers) if (wish := one.resume(answers.pop(one)))}
            answers = dict(zip(wishes, _one_pass(list(wishes.values())), strict=True))
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        for sharer in sharers:
            sharer.cancel(wait=not interrupted)
    return [sharer.result for sharer in sharers]  # type: ignore[misc]


def _one_pass(wishes: list[_Wish]) -> list[list[Array] | BaseException]:
    """A fault goes to the fits, which can say what in the data caused it."""
    if not wishes:
        return []
    functions = [function for job, _ in wishes for function in job.functions]
    widest = max((job for job, _ in wishes), key=lambda job: job.tile_lines)
    try:
        results = iter(replace(widest, functions=functions).run(wishes[0].executor))
    except Exception as error:
        return [error] * len(wishes)
    return [list(islice(results, len(job.functions))) for job, _ in wishes]
