"""Asking workers how far their tasks are."""

import asyncio
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

from distributed import Client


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
            loop: Any = self._client.loop
            asyncio.run_coroutine_threadsafe(self._ask(argument, [*addresses]), loop.asyncio_loop)
        return self._answers

    async def _ask(self, argument: Any, workers: list[str]) -> None:
        # A lost worker is left to the pool, which replaces it or reports it.
        asked = self._client.run(self._question, argument, workers=workers, on_error="ignore")
        self._answers, self._due = list((await asked).values()), monotonic() + self._pause
