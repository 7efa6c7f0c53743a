"""Riders that wait for the next sweep, so that one pass answers many requests."""

from collections.abc import Callable
from typing import TypeVar

from dprox.engine.execution.allocator import return_freed_memory
from dprox.engine.execution.jobs import Executor
from dprox.engine.plan import Plan
from dprox.engine.sweeps.rows import RowReader
from dprox.engine.sweeps.sweep import Rider, Sweep, Totals, View

Answer = TypeVar("Answer")


class Queue:
    """For sweeps of a source or of a view of it, over all blocks or the given ones."""

    def __init__(
        self,
        executor: Executor,
        read_rows: RowReader,
        view: View | None,
        blocks: list[int] | None = None,
    ) -> None:
        self._executor = executor
        self._read_rows = read_rows
        self._view = view
        self._blocks = blocks
        self._waiting: dict[Rider, list[Totals]] = {}

    def add(
        self, rider: Rider, finish: Callable[[Totals], Answer], plan: Plan
    ) -> Callable[[], Answer]:
        """Put a rider on the next sweep. Calling the result runs that sweep if need be."""
        arrived = self._waiting[rider] = []

        def answer() -> Answer:
            if not arrived:
                self._sweep(plan)
            return finish(arrived.pop())

        return answer

    def _sweep(self, plan: Plan) -> None:
        waiting, self._waiting = self._waiting, {}
        riders = list(waiting)
        wanted = max(rider.tile_rows for rider in riders)
        tile_rows = plan.tile_lines(wanted, sum(rider.row_bytes for rider in riders))
        source_rows = Plan.of(plan.source, plan.capacity).tile_lines()
        job = Sweep(riders, self._read_rows, self._view, tile_rows, source_rows)
        results = self._executor.run(job, self._blocks)
        for arrived, totals in zip(waiting.values(), results, strict=True):
            arrived.append(totals)
        if plan.tight:
            return_freed_memory()
