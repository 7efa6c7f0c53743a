"""Reductions that wait for the next sweep, so that one pass answers many requests."""

from collections.abc import Callable
from typing import TypeVar

from dprox.engine.execution.allocator import return_freed_memory
from dprox.engine.execution.jobs import Executor
from dprox.engine.plan import Plan
from dprox.engine.reductions.rows import RowReader
from dprox.engine.reductions.sweep import Reduction, Sweep, Totals, View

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
        self._waiting: dict[Reduction, list[Totals]] = {}

    def add(
        self, reduction: Reduction, finish: Callable[[Totals], Answer], plan: Plan
    ) -> Callable[[], Answer]:
        """Put a reduction on the next sweep. Calling the result runs that sweep if need be."""
        arrived = self._waiting[reduction] = []

        def answer() -> Answer:
            if not arrived:
                self._sweep(plan)
            return finish(arrived.pop())

        return answer

    def _sweep(self, plan: Plan) -> None:
        waiting, self._waiting = self._waiting, {}
        reductions = list(waiting)
        wanted = max(reduction.tile_rows for reduction in reductions)
        tile_rows = plan.tile_lines(wanted, sum(reduction.row_bytes for reduction in reductions))
        source_rows = Plan.of(plan.source, plan.capacity).tile_lines()
        job = Sweep(reductions, self._read_rows, self._view, tile_rows, source_rows)
        results = self._executor.run(job, self._blocks)
        for arrived, totals in zip(waiting.values(), results, strict=True):
            arrived.append(totals)
        if plan.tight:
            return_freed_memory()
