"""How far the workers are through a pass, for the display of progress."""

import asyncio
from time import monotonic
from typing import Any

from distributed import Client

from dprox.engine.execution.cluster.worker import lines_swept

SECONDS_BETWEEN_QUESTIONS = 0.5


class PassMeter:
    """Asks the workers only when it is read, and never waits for their answers."""

    def __init__(self, client: Client, leases: dict[str, str]) -> None:
        """`leases` has the fit's lease on each worker, by address."""
        self._client, self._leases = client, leases
        self._lines, self._due = 0, monotonic()

    def read(self) -> int:
        """The lines that had been read at the last answer."""
        if monotonic() >= self._due:
            self._due = float("inf")
            loop: Any = self._client.loop
            asyncio.run_coroutine_threadsafe(self._ask(), loop.asyncio_loop)
        return self._lines

    async def _ask(self) -> None:
        leases, workers = list(self._leases.values()), list(self._leases)
        # A lost worker is left to the pass itself, which replaces it or reports it.
        answers = await self._client.run(lines_swept, leases, workers=workers, on_error="ignore")
        self._lines, self._due = sum(answers.values()), monotonic() + SECONDS_BETWEEN_QUESTIONS
