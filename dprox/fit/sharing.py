"""Several fits of one matrix, such as a cohort's traits, that read it together.

Each fit has a thread, but only one runs at a time, so it has all cores and most of the memory. It
stops when it needs a pass over the columns. Once all have stopped, one pass serves them all. Only
as many fits are under way as the budget has room for, and the next starts when one ends.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar, copy_context
from dataclasses import replace
from itertools import islice
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from dprox.arrays import Array
from dprox.engine.execution.blas import single_threaded_blas, threaded_blas
from dprox.engine.execution.jobs import Executor
from dprox.engine.plan import Plan
from dprox.engine.reductions.panels import EachPanel

T = TypeVar("T")
_Answer = list[Array] | BaseException


class _PassRequest(NamedTuple):
    job: EachPanel
    executor: Executor


class SharedFit:
    """One of the fits. Its thread and that of `share_passes` hand each other messages in turn."""

    def __init__(self, call: Callable[[], Any], at_once: int) -> None:
        self.at_once = at_once  # the fits that may be under way with this one among them
        self.result: Any = None
        self._call = call
        self._to_fit: SimpleQueue[_Answer] = SimpleQueue()
        self._from_fit: SimpleQueue[_PassRequest | BaseException | None] = SimpleQueue()
        self._thread = threading.Thread(target=copy_context().run, args=[self._run], daemon=True)

    def share(self, plan: Plan) -> Plan:
        """Called by the fit, with the plan that it would have alone."""
        plan = plan.among(self.at_once)
        self.at_once = plan.fits
        return plan

    def run_pass(self, job: EachPanel, executor: Executor) -> list[Array]:
        """Called by the fit, in place of `job.run(executor)`."""
        with threaded_blas():  # A fit that waits must not hold the running one to one thread.
            self._from_fit.put(_PassRequest(job, executor))
            answer = self._to_fit.get()
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def resume(self, answer: _Answer | None) -> _PassRequest | None:
        """Let the fit start, or go on with this answer, until it needs a pass or ends."""
        if answer is None:
            self._thread.start()
        else:
            self._to_fit.put(answer)
            del answer  # so that the fit can free it
        message = self._from_fit.get()
        if isinstance(message, BaseException):
            raise message
        return message

    def cancel(self, wait: bool) -> None:
        """The fit ends at its next pass."""
        self._to_fit.put(CancelledError())
        if wait and self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        current_fit.set(self)
        try:
            self.result = self._call()
        except BaseException as error:
            self._from_fit.put(error)
        else:
            self._from_fit.put(None)


current_fit: ContextVar[SharedFit | None] = ContextVar("shared_fit", default=None)


def share_passes(calls: Sequence[Callable[[], T]]) -> list[T]:
    """What these fits return. They must all have the same matrix.

    A shared pass is counted for one of them. Fits of data that is read by rows run one by one.
    """
    if len(calls) == 1:
        return [calls[0]()]
    fits, interrupted = [SharedFit(call, len(calls)) for call in calls], False
    unstarted, answers = deque(fits), dict[SharedFit, _Answer]()
    try:
        while unstarted or answers:
            answers = _one_pass(_advance(answers, unstarted))
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        for fit in fits:
            fit.cancel(wait=not interrupted)
    return [fit.result for fit in fits]


def _advance(
    answers: dict[SharedFit, _Answer], unstarted: deque[SharedFit]
) -> dict[SharedFit, _PassRequest]:
    """Run each fit that is under way until it needs a pass, and then those that have room."""
    waiting = {fit: asked for fit in list(answers) if (asked := fit.resume(answers.pop(fit)))}
    while unstarted and all(len(waiting) < fit.at_once for fit in waiting):
        if asked := (fit := unstarted.popleft()).resume(None):
            waiting[fit] = asked
    return waiting


def _one_pass(waiting: dict[SharedFit, _PassRequest]) -> dict[SharedFit, _Answer]:
    """A fault goes to the fits, which can say what in the data caused it."""
    if not waiting:
        return {}
    jobs, executors = zip(*waiting.values(), strict=True)
    functions = [function for job in jobs for function in job.functions]
    widest = max(jobs, key=lambda job: job.tile_lines)
    try:
        with single_threaded_blas():
            results = iter(replace(widest, functions=functions).run(executors[0]))
    except Exception as error:
        return dict.fromkeys(waiting, error)
    return {fit: list(islice(results, len(job.functions))) for fit, (job, _) in waiting.items()}
