"""Where subproblems are solved: in turn, on this process's threads, or on a cluster."""

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(eq=False)
class Reused:
    """A large, read-only value for many calls. A worker keeps its copy while this object lives.

    Calls on a cluster get `prepare(value)`, which each worker makes once.
    """

    value: Any
    nbytes: int = 0
    prepare: Callable[[Any], Any] | None = None
    handle: Any = None  # the engine's name for the workers' copies


class Load(NamedTuple):
    """How much there is to solve, which decides whether spreading it pays."""

    entries: float  # that an epoch reads: dense entries, or bytes of sparse ones
    goals: int
    nbytes: int  # that each process must hold for it
    penalty: Any


class Workers:
    """These make one call after another, on the calling thread. The engine has quicker ones."""

    slots = 1  # calls that can run at once
    threads = 1  # the same, in one process
    remote = False  # whether functions, arguments and results are pickled

    def suited_to(self, load: Load) -> "Workers":
        """These workers, or nearer ones if the load would not repay the cost of spreading it."""
        return self

    def map(
        self,
        function: Callable[..., Generator[Any, None, None]],
        items: Sequence[Any],
        reused: Sequence[Reused] = (),
        at_once: int | None = None,
    ) -> Generator[Any, None, None]:
        """All that `function(*values, item)` yields for each item, in any order of the items.

        At most `at_once` calls run in a process. A call may be repeated if its worker is lost.
        An error, Ctrl-C or closing the result stops each call at its next `yield`.
        """
        for item in items:
            yield from function(*(one.value for one in reused), item)

    def factoring(self, size: int) -> AbstractContextManager[None]:
        """While the caller alone works on matrices of this side, BLAS may use the idle cores."""
        return nullcontext()
