"""The contract between what a pass computes (a job) and where it runs (an executor)."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from dprox.arrays import Array
from dprox.engine.execution.calls import Shared
from dprox.tiles.base import Tile

Total = TypeVar("Total")


class Block(Protocol):
    """Lines `start:stop` of the source, as one process sees them."""

    start: int
    stop: int

    def tiles(self, size: int) -> Iterator[Tile]:
        """All its lines, at most `size` at a time, from the cache or else the source."""

    def take(self, lines: Array) -> Tile:
        """A copy of some of its lines, numbered as in the source."""

    def vectors(self) -> dict[str, Array]:
        """Its rows of the dataset's vectors, as stored. Not for transposed sources."""

    def put(self, name: str, value: Any, nbytes: int) -> None:
        """Keep a value with this block, in memory or else in scratch. It may be lost."""

    def get(self, name: str) -> Any | None:
        """What `put` kept, if this process still has it."""


class Job(Protocol[Total]):
    """A reduction over blocks. It can be pickled, and running it twice does no harm."""

    def start(self) -> Total:
        """An empty total."""

    def add(self, total: Total, block: Block) -> Total:
        """The total with this block added; `total` may be updated in place."""

    def merge(self, earlier: Total, later: Total) -> Total:
        """Two totals of neighbouring runs of blocks as one; neither may be changed.

        A cluster may merge the same totals twice. Threads never do, so they use the job's `absorb`
        if it has one, which does the same but may change `earlier`.
        """


@dataclass
class Usage:
    """What an executor has done so far. Seconds are summed over threads."""

    lines_read: int = 0  # through `Block.tiles` and `Block.take`, cached or not
    bytes_read: int = 0  # the size of those lines
    tasks: int = 0
    reading_seconds: float = 0.0
    computing_seconds: float = 0.0
    worker_cpu_seconds: float = 0.0  # of a cluster's worker processes, up to their latest tasks

    def add(self, more: "Usage") -> None:
        for name, amount in vars(more).items():
            setattr(self, name, getattr(self, name) + amount)


class Executor(Protocol):
    """Runs jobs over one dataset's blocks, and owns the caches until it is closed."""

    usage: Usage
    processes: int  # that hold blocks
    threads: int  # that run jobs at once in each of them
    slots: int  # the calls of `map` that can run at once, in all
    memory: int  # the bytes that dprox may hold in each of them; half of it goes to the cache
    cache_blocks: bool  # whether `Block.tiles` fills the cache; off until many passes are expected

    def run(self, job: Job[Total], blocks: Sequence[int] | None = None) -> Total:
        """Reduce the job over these blocks (by default all), merging totals in block order."""

    def map(
        self,
        function: Callable[..., Any],
        items: Iterable[Any],
        shared: Sequence[Shared] = (),
        at_once: int | None = None,
    ) -> Generator[tuple[int, Any], None, None]:
        """The position and result of `function(*shared_values, item)`, as the calls complete.

        A generator function gives a result for each value that it yields. Calls begin in order,
        at most `at_once` in a process. One may run twice if a worker is lost, and none may change
        its arguments. An error, or closing the iterator, cancels the rest at their next `yield`.
        What a call yielded before it raised arrives before its error.
        """

    def lines_under_way(self) -> int:
        """About how many lines the running job has read. Any thread may ask; it never waits."""

    def drop(self, name: str) -> None:
        """Forget what `Block.put` kept under this name."""

    def close(self) -> None:
        """Free everything that was kept, in memory and in scratch."""
