"""Sizes for a fit, from the data's shape and layout and the memory budget. None changes the answer.

Half of a process's budget is the executor's cache. The other half is working memory: tiles, the
totals of a pass, the driver's Gram matrices, and its vectors with an entry for each column.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from dprox.cores import core_count
from dprox.data.scratch import free_bytes
from dprox.data.source import Source
from dprox.engine.execution.executors import Capacity
from dprox.engine.execution.threads import PLANNED_TOTALS, THREAD_BYTES
from dprox.solvers.problem.limits import Limits
from dprox.tiles.base import float32_rounding
from dprox.tiles.intrinsics import LANES

CACHED_TILE_BYTES = 8 << 20  # a tile this large is still in cache for its second product
LARGEST_GRAM = 8192  # columns; beyond this, iterating on the columns themselves is quicker
_FIRST_SET = 256  # columns; see `Limits.first_set`
_DESCENT_VECTORS = 12  # that a thread of coordinate descent holds, with an entry for each margin
# The allocator's freed memory matters in budgets between these, and in any that the data fills.
_TINY_BUDGET, _SMALL_BUDGET = 16 << 20, 1 << 30
_QUICKLY_MAPPED = 192 << 20  # bytes of totals that cost less than a pass (news and reuters, CV)
_ROUNDING_BY_ROWS = float32_rounding(800)  # about the rows of a tile, when there are many points
_ROW_BYTES = 24  # of a row's target, weight and fold


@dataclass(frozen=True)
class Plan:
    """For one design: a source, or a view of `shape[1]` of its columns that takes `nbytes`."""

    shape: tuple[int, int]
    nbytes: int
    source: Source
    capacity: Capacity
    width: int = 1  # margins of a row: its classes or tasks
    n_parts: int = 1  # into which the folds divide the rows
    in_memory: bool = False  # whether a pass reads no source
    on_driver: bool = False  # columns that the driver fetched, and need not fetch again
    state_bytes: int = 0  # of the driver's vectors with an entry for each column
    fits: int = 1  # that share passes, and so the room for their totals and cached blocks

    @classmethod
    def of(cls, source: Source, capacity: Capacity, width: int = 1, n_parts: int = 1) -> "Plan":
        roomy = source.resident and source.nbytes <= capacity.memory * capacity.processes
        return cls(source.shape, source.nbytes, source, capacity, width, n_parts, roomy)

    def among(self, fits: int) -> "Plan":
        """For one of at most so many fits: as many as keep their vectors in a quarter of memory."""
        each = self.state_bytes + _ROW_BYTES * self.shape[0]
        fits = max(min(fits, self.capacity.memory // 4 // each), 1)
        return replace(self, fits=fits, state_bytes=fits * self.state_bytes)

    @property
    def working_bytes(self) -> int:
        """Vectors that would leave too little to work with come on top of the budget."""
        memory = self.capacity.memory
        return memory // 2 - self.state_bytes * (self.state_bytes <= memory // 3)

    @property
    def block_cache_bytes(self) -> int:
        """The executor's cache in all processes together, less the rows' own vectors."""
        return max(
            self.capacity.memory // 2 * self.capacity.processes - _ROW_BYTES * self.shape[0], 0
        )

    @property
    def fetched_bytes(self) -> float:
        """As columns on the driver, where a level code has become a sparse entry."""
        return self.nbytes * self.source.growth

    @property
    def column_bytes(self) -> float:
        return self.fetched_bytes / max(self.shape[1], 1)

    @property
    def unpacked_columns(self) -> int:
        """How many columns of a transposed source the driver can hold, turned into rows."""
        each = (
            self.column_bytes if self.source.sparse else self.shape[0] * self.source.dtype.itemsize
        )
        return int(self.working_bytes / 2 / max(each, 1))

    @property
    def summing_threads(self) -> int:
        """The threads of a process whose totals of a pass must fit beside the merged one."""
        return min(self.capacity.threads, PLANNED_TOTALS)

    @property
    def driver_threads(self) -> int:
        return max(min(core_count(), self.capacity.memory // (2 * THREAD_BYTES)), 1)

    @property
    def tight(self) -> bool:
        """Whether what the allocator keeps of freed memory would be a fair share of the budget."""
        memory = self.capacity.memory
        filled = memory < max(_SMALL_BUDGET, 4 * self.source.nbytes * (not self.source.resident))
        return memory > _TINY_BUDGET and filled and not self.on_driver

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
            each = itemsize * n_columns * self.width * (self.summing_threads + 1)
        room = min(self.capacity.memory // 4, 3 * self.working_bytes // 4)  # tiles take a quarter
        if self.in_memory and self.source.sparse:
            # Totals far larger than the data cost more to map than another pass does.
            room = min(room, max(4 * self.nbytes, _QUICKLY_MAPPED))
        count = max(room // self.fits // max(each, 1), 1)
        if self.in_memory and not self.source.transposed:
            # Another pass reads nothing, so a large batch is not worth idle threads.
            on_all_threads = count * (self.summing_threads + 1) // (self.capacity.threads + 1)
            count = max(on_all_threads, min(count, LANES))
        return count - count % LANES if self.source.sparse and count > LANES else count

    def caches_blocks(self, streaming: bool) -> bool:
        """Copying a block pays if it is read many times, or if reading it means decoding it."""
        costly = self.source.remote or self.source.granule > 1
        return not (self.source.quick_to_read or self.fits > 1) and (
            streaming or (costly and self.nbytes <= self.block_cache_bytes)
        )

    def total_fits(self, entries: int) -> bool:
        """Whether a total of this many float64 values fits."""
        return 8 * entries * (self.summing_threads + 1) <= self.working_bytes // 2

    @cached_property
    def limits(self) -> Limits:
        n_rows, n_columns = self.shape
        # No support is much larger than the number of rows.
        side = min(LARGEST_GRAM, max(6 * n_rows, 1024))
        if self.source.transposed:
            side = min(side, self.unpacked_columns)
        # Columns that are fetched from rows share the working memory with their matrices.
        for_matrices = 0.7 if self.fetches and not self.source.transposed else 1.0
        limits = Limits(
            first_set=min(_FIRST_SET, max(n_rows // 2, 32)),
            matrix_entries=int(for_matrices * self.working_bytes) // 8,
            matrix_columns=side,
            cache_bytes=self._column_cache_bytes,
            fetch_bytes=self._fetch_bytes(),
            column_bytes=self.column_bytes,
            candidates=self._candidates(),
            points=self.points_per_pass(n_columns),
            sample_rows=self._sample_rows,
            pilot_rows=self._pilot_rows(),
            cheap_passes=self.in_memory or self.source.transposed,
            wide=self._wide,
            packed=self.source.tile_type.packed,
            single_rounding=self._single_rounding,
            density=self._density(),
            threads=self.summing_threads,
            on_cluster=self.capacity.on_cluster,
            fits=self.fits,
            driver_threads=self.driver_threads,
            descent_threads=max(self._descent_threads, 1),
        )
        fitting = limits.first_set if limits.packed else limits.gram_columns(min(self.n_parts, 2))
        return limits._replace(first_set=max(min(limits.first_set, fitting), 1))

    @property
    def _column_cache_bytes(self) -> int:
        """Where no blocks are cached, fetched columns have the cache's half and a little more."""
        idle = self.source.transposed and not (self.on_driver or self.caches_blocks(False))
        return int(0.55 * self.capacity.memory) if idle else self.working_bytes // 2

    @property
    def _single_rounding(self) -> float:
        """A pass by rows sums over the rows of a tile, and not along its lines."""
        along_lines = self.source.tile_type.single_rounding
        return along_lines if self.source.transposed else min(along_lines, _ROUNDING_BY_ROWS)

    @property
    def _descent_threads(self) -> int:
        """As many as have room for their vectors, beside fetched columns in scratch."""
        vectors = _DESCENT_VECTORS * 8 * self.shape[0] * self.width
        return 3 * self.working_bytes // 4 // vectors

    def _fetch_bytes(self) -> float:
        """A cluster's tall columns are better left with its workers than put in scratch here."""
        if not (self.fetches or self._descent_threads):
            return 0.0
        room = self._column_cache_bytes
        if self.fetched_bytes <= room or not (self.fetches or self.capacity.processes == 1):
            return room
        return max(free_bytes() / 2, room)  # They may pass through scratch twice.

    def _density(self) -> float:
        if not self.source.sparse:
            return 1.0
        stored = max(self.fetched_bytes - 4 * self.shape[self.source.transposed], 0)
        return min(stored / (self.source.dtype.itemsize + 4) / max(prod(self.shape), 1), 1.0)

    def _candidates(self) -> int:
        """The columns of wide data on disk that the executor can keep, if they are enough."""
        if self.in_memory or self.source.transposed or not self.fetches:
            return 0
        count = min(int(0.98 * self.block_cache_bytes / self.column_bytes), self.shape[1] // 6)
        return count if count >= 512 else 0

    def _pilot_rows(self) -> int:
        """The rows of a first, small fit that guesses the working set; 0 where none would help."""
        view = self.shape[1] < self.source.shape[1] and not self.on_driver
        return 0 if view or self.source.transposed else self._sample_rows

    @property
    def _wide(self) -> bool:
        return self.fetches and not self.source.sparse

    @property
    def _sample_rows(self) -> int:
        n_rows = self.shape[0]
        short = self._wide or (self.source.sparse and 4 * n_rows < self.shape[1])
        if self.in_memory and short:
            return 0
        affordable = self.working_bytes // 3 // (self.nbytes // n_rows + _ROW_BYTES)
        rows = min(max(n_rows // 32, 2048), n_rows // 8, 32768, affordable)
        return rows if rows >= (16 if self._wide else 64) else 0
