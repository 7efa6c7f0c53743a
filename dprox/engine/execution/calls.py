"""What `Executor.map` needs everywhere: values that its calls share, and a way to stop them."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, Self
from uuid import uuid4


class Stopped(Exception):
    """The pass or call was abandoned while this thread was still at work."""


class Shared:
    """A large, read-only value for many calls. It goes to each worker once, and stays until closed.

    The calls get `prepare(value)`, which is made once in each process that runs any, and takes
    `nbytes` from a worker's cache. The driver keeps `value`, for workers that join later.
    """

    def __init__(
        self, value: Any, nbytes: int = 0, prepare: Callable[[Any], Any] | None = None
    ) -> None:
        self.name = f"shared-{uuid4().hex}"
        self.value, self.nbytes, self.prepare = value, nbytes, prepare
        self.on_close: set[Callable[[str], None]] = set()  # each is called with the name

    def prepared(self) -> Any:
        """What the calls in this process get."""
        return self.value if self.prepare is None else self.prepare(self.value)

    def close(self) -> None:
        self.value = None
        while self.on_close:
            self.on_close.pop()(self.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def results_of(outcome: Any, stopped: Callable[[], bool]) -> Iterator[Any]:
    """What a call returned, or each value that it yields. It can be stopped between values."""
    if not isinstance(outcome, Generator):
        yield outcome
        return
    with closing(outcome):  # or the traceback would keep its arrays until a garbage collection
        for result in outcome:
            if stopped():
                raise Stopped
            yield result
