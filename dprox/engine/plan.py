"""Sizes for a fit, from the data's shape and layout and the memory budget. None changes the answer.

Half of a process's budget is the executor's cache. The other half is working memory: tiles, the
totals of a pass, the driver's Gram matrices, and its vectors with an entry for each column.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt, prod
from typing import Any

import numpy as np

from dprox.data.source import Dataset, Source
from dprox.engine.execution.executors import Capacity, capacity
from dprox.engine.execution.memory import budget, format_size
from dprox.engine.execution.threads import THREAD_BYTES, core_count
from dprox.engine.request import Settings
from dprox.errors import InputError
from dprox.solvers.fitting.design import Limits
from dprox.tiles.intrinsics import LANES

CACHED_TILE_BYTES = 8 << 20  # a tile this large is still in cache for its second product
LARGEST_GRAM = 8192  # columns; beyond this, iterating on the columns themselves is quicker
_FIRST_SET = 256
_SMALL_BUDGET = 1 << 30
_ROW_BYTES = 24  # of a row's target, weight and fold


@dataclass(frozen=True)
class Plan:
    """For one design: a source, or a view of `shape[1]` of its columns that takes `nbytes`."""

    shape: tuple[int, int]
    nbytes: int
    source: Source
    capacity: Capacity
    width: int = 1
    n_parts: int = 1
    in_memory: bool = False
    on_driver: bool = False  # columns that the driver fetched, and need not fetch again
    state_bytes: int = 0  # see `state_bytes`

    @classmethod
    def of(cls, source: Source, capacity: Capacity, width: int = 1, n_parts: int = 1) -> "Plan":
        roomy = source.resident and source.nbytes <= capacity.memory * capacity.processes
        return cls(source.shape, source.nbytes, source, capacity, width, n_parts, roomy)

    @property
    def working_bytes(self) -> int:
        """Vectors that would leave too little to work with come on top of the budget."""
        memory = self.capacity.memory
        return memory // 2 - self.state_bytes * (self.state_bytes <= memory // 3)

    @property
    def cache_bytes(self) -> int:
        """In all processes together, after the rows' own vectors."""
        return max(
            self.capacity.memory // 2 * self.capacity.processes - _ROW_BYTES * self.shape[0], 0
        )

    @property
    def column_bytes(self) -> float:
        """Of a column that is kept. The driver unpacks the packed ones that it fetches."""
        if self.source.transposed and not self.source.sparse:
            return self.shape[0] * self.source.dtype.itemsize
        return self.nbytes / max(self.shape[1], 1)

    @property
    def driver_threads(self) -> int:
        return max(min(core_count(), self.capacity.memory // (2 * THREAD_BYTES)), 1)

    @property
    def tight(self) -> bool:
        """Whether what the allocator keeps of freed memory would be a fair share of the budget."""
        return _SMALL_BUDGET / 64 < self.capacity.memory < _SMALL_BUDGET and not self.on_driver

    @property
    def fetches(self) -> bool:
        """Whether working sets go to the driver, where rows are few or the source has no rows."""
        wide = self.shape[0] < 2 * self.source.shape[1] and not self.source.sparse
        return self.source.transposed or (wide and not self.on_driver)

    def tile_lines(self, wanted: int = 0, extra_bytes: int = 0) -> int:
        """Lines to read at once, when reductions want so many and need `extra_bytes` for each."""
        line_bytes = self.nbytes // self.shape[self.source.transposed] + extra_bytes + 1
        lines = max(wanted, CACHED_TILE_BYTES // line_bytes // 4 * 4, 8)
        room = self.working_bytes // (8 if self.on_driver else 4)  # beside the fetched columns
        return max(min(lines, room // (self.capacity.threads * line_bytes)), 1)

    def points_per_pass(self, n_columns: int, single: bool = False) -> int:
        """As many as have room for their gradients in each thread's total and in the merged one."""
        itemsize = 4 if single else 8
        if self.source.transposed:
            each = (8 * n_columns + 8 * self.shape[0]) * self.width * 2
        else:
            each = itemsize * n_columns * self.width * (self.capacity.threads + 1)
        room = min(self.capacity.memory // 4, 3 * self.working_bytes // 4)  # tiles take a quarter
        count = max(room // max(each, 1), 1)
        return count - count % LANES if self.source.sparse and count > LANES else count

    def caches_blocks(self, streaming: bool) -> bool:
        """Copying a block pays if it is read many times, or if reading it means decoding it."""
        costly = self.source.remote or self.source.granule > 1
        return not self.source.packed and (
            streaming or (costly and self.nbytes <= self.cache_bytes)
        )

    def holds(self, entries: int) -> bool:
        """Whether a total of this many float64 values fits."""
        return 8 * entries * (self.capacity.threads + 1) <= self.working_bytes // 2

    @cached_property
    def limits(self) -> Limits:
        n_rows, n_columns = self.shape
        kept = n_columns
        if self.source.transposed:
            kept = int(self.working_bytes / 2 / max(self.column_bytes, 1))
        gram = min(self._square(self.n_parts), kept)
        return Limits(
            first_set=max(min(_FIRST_SET, max(n_rows // 2, 32), gram), 1),
            gram=gram,
            hessian=min(self._square(1), (kept + 1) * self.width),
            hessian_entries=self.working_bytes // (8 * (self.capacity.threads + 3)),
            newton_above=768 if self.in_memory and self._tall_and_dense else gram,
            kept=kept,
            candidates=self._candidates(),
            points=self.points_per_pass(n_columns),
            pilot_rows=self._pilot_rows(),
            cheap_passes=self.in_memory or self.source.transposed,
            interpolation=self._interpolation(),
            density=self._density(),
            driver_threads=self.driver_threads,
        )

    def _density(self) -> float:
        if not self.source.sparse:
            return 1.0
        stored = max(self.nbytes - 4 * self.shape[self.source.transposed], 0)
        return min(stored / (self.source.dtype.itemsize + 4) / max(prod(self.shape), 1), 1.0)

    def _interpolation(self) -> float:
        """A column left in doubt costs another pass: little for wide data, and much from disk."""
        if self.source.transposed or (self.in_memory and self.fetches):
            return 0.35
        return 0.12 if self.in_memory or self.source.sparse else 0.0

    def _square(self, n_matrices: int) -> int:
        """The side of so many matrices, as threads' totals, or beside a fold's and its factor."""
        copies = max(n_matrices * (self.capacity.threads + 1), 2 * n_matrices + 2)
        useful = max(6 * self.shape[0], 1024)  # no support is much larger than the number of rows
        return min(isqrt(self.working_bytes // (8 * copies)), LARGEST_GRAM, useful)

    @property
    def _tall_and_dense(self) -> bool:
        return self.shape[0] >= 32 * self.shape[1] and not self.source.sparse

    def _candidates(self) -> int:
        if self.in_memory or self.source.transposed or not self.fetches:
            return 0
        count = min(int(0.98 * self.cache_bytes / self.column_bytes), self.shape[1] // 6)
        return count if count >= 512 else 0

    def _pilot_rows(self) -> int:
        n_rows = self.shape[0]
        view = self.shape[1] < self.source.shape[1] and not self.on_driver
        if view or self.source.transposed or (self.in_memory and self.fetches):
            return 0
        affordable = self.working_bytes // 3 // (self.nbytes // n_rows + _ROW_BYTES)
        rows = min(max(n_rows // 32, 2048), n_rows // 8, 32768, affordable)
        return rows if rows >= (16 if self.fetches else 64) else 0


def oriented(dataset: Dataset, settings: Settings) -> Dataset:
    """The dataset as it is best read. Some named solvers need rows, whatever the budget."""
    if settings.solver != "auto" or not dataset.matrix.turned:
        return dataset
    return replace(dataset, matrix=dataset.matrix.for_budget(budget(settings.memory)))


def state_bytes(n_columns: int, n_folds: int, width: int, n_anchors: int) -> int:
    """What the driver needs whatever the budget: each fold's statistics, point and anchors."""
    return 8 * n_columns * (n_folds * (6 + (1 + n_anchors) * width) + 6 * width)


def require_room(nbytes: int, memory: int) -> None:
    """The driver's own vectors may exceed a small budget, but not the machine."""
    if nbytes > memory and nbytes > (free := 2 * budget(None)):
        raise InputError(
            f"the driver needs {format_size(nbytes)} for this many columns, folds, classes and "
            f"unpenalised columns, but {format_size(free)} is free: use fewer, or a larger machine"
        )


def describe_plan(
    dataset: Dataset, settings: Settings, n_alphas: int = 1, n_folds: int = 1
) -> dict[str, Any]:
    """How a Lasso fit would go, for people to read."""
    source = oriented(dataset, settings).matrix
    plan = Plan.of(source, capacity(source, settings.memory), n_parts=max(n_folds, 1))
    n_fits = n_folds + 1 if n_folds > 1 else 1
    plan = replace(plan, state_bytes=state_bytes(source.shape[1], n_fits, 1, 0))
    limits, n_points = plan.limits, n_alphas * n_fits
    if settings.solver != "auto":
        method, passes = "streaming: one pass for each iteration", "tens to hundreds"
    elif limits.takes_all(source.shape[1]):
        method, passes = "the Gram matrix of all columns", "1"
    elif source.transposed:
        method, passes = "working sets, checked panel by panel", "3 to 6"
    elif plan.fetches:
        method, passes = "working sets among kept candidate columns", "4 to 6"
    else:
        method, passes = "a pilot sample, then the Gram matrix of a working set", "2 or 3"
    return {
        "method": method,
        "expected_passes": passes,
        "processes": plan.capacity.processes,
        "threads": plan.capacity.threads,
        "memory_bytes": plan.capacity.memory,
        "cache_bytes": plan.cache_bytes,
        "blocks": len(source.bounds) - 1,
        "pilot_rows": 0 if limits.takes_all(source.shape[1]) else limits.pilot_rows,
        "largest_gram_columns": min(limits.gram, source.shape[1]),
        "candidate_columns": limits.candidates,
        "points_per_pass": int(
            np.minimum(plan.points_per_pass(source.shape[1], not source.sparse), n_points)
        ),
    }
