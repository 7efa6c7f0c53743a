"""Asking workers how far their tasks are."""

from collections.abc import Callable, Iterable
from functools import partial
from time import monotonic
from typing import Any

from distributed import Client

from dprox.engine.execution.cluster.internals import start_on_loop


class Poll:
    """Asks the workers only when it is read, and never waits for their answers."""

    def __init__(
        self, client: Client, question: Callable[..., Any], pause: float, delay: float = 0.0
    ) -> None:
        """There are `delay` seconds before the first question, and `pause` after each answer."""
        self._client, self._question, self._pause = client, question, pause
        self._answers: list[Any] = []
        self._due = monotonic() + delay

    def read(self, argument: Any, addresses: Iterable[str]) -> list[Any]:
        """The latest answers, which may be to an earlier argument."""
        if monotonic() >= self._due:
            self._due = float("inf")
            start_on_loop(self._client, partial(self._ask, argument, [*addresses]))
        return self._answers

    async def _ask(self, argument: Any, workers: list[str]) -> None:
        try:  # a lost worker is left to the pool, which replaces it or reports it
            asked = self._client.run(self._question, argument, workers=workers, on_error="ignore")
            self._answers = list((await asked).values())
        finally:
            self._due = monotonic() + self._pause
