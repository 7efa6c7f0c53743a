"""Times a whole fit on some of a cluster's workers, and predicts its time on others.

A fit is the driver's own work, and steps that it hands out: passes, which are divided into blocks,
and solves, which are divided into folds or chains of alphas. More workers shorten a step until
each piece has a thread. The rest is serial, in the sense of Amdahl's law.
"""

from collections.abc import Callable, Container, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from time import perf_counter
from typing import Any, NamedTuple

from distributed import Client

from dprox.data.source import Dataset
from dprox.engine.execution.cluster.executor import ClusterExecutor
from dprox.engine.execution.executors import cluster_executor
from dprox.engine.execution.jobs import Job, Total


class TimedStep(NamedTuple):
    """One pass, or one round of solves."""

    is_pass: bool
    seconds: float  # that the driver waited for it
    work: float  # seconds, summed over the workers' threads
    pieces: int

    def shortest(self, threads: float) -> float:
        """Its time on so many threads, if its pieces are equal and cost nothing to hand out."""
        return self.work / self.pieces * ceil(self.pieces / min(threads, self.pieces))


@dataclass
class FitTiming:
    workers: int
    threads: int = 1  # in each worker
    seconds: float = 0.0
    steps: list[TimedStep] = field(default_factory=list)

    @property
    def passing(self) -> float:
        return sum(step.seconds for step in self.steps if step.is_pass)

    @property
    def solving(self) -> float:
        return sum(step.seconds for step in self.steps if not step.is_pass)

    @property
    def serial(self) -> float:
        """The seconds that no worker shortens: the driver's own, and those of its messages."""
        return self.seconds - self._shortest(self.workers)

    def predicted(self, workers: float) -> float:
        """The fit's seconds on so many workers, which may be infinitely many."""
        return self.serial + self._shortest(workers)

    def _shortest(self, workers: float) -> float:
        return sum(step.shortest(workers * self.threads) for step in self.steps)


def time_fit(fit: Callable[[], object], workers: list[str]) -> FitTiming:
    """Call `fit`, whose passes and solves then go to these workers of the active client."""
    timing = FitTiming(len(workers))
    token = cluster_executor.set(partial(_TimedExecutor, only=workers, timing=timing))
    try:
        began = perf_counter()
        fit()
        timing.seconds = perf_counter() - began
    finally:
        cluster_executor.reset(token)
    return timing


class _TimedExecutor(ClusterExecutor):
    def __init__(
        self,
        client: Client,
        dataset: Dataset,
        memory: int | None,
        only: Container[str],
        timing: FitTiming,
    ) -> None:
        super().__init__(client, dataset, memory, only)
        self._steps, self._n_blocks = timing.steps, len(dataset.matrix.bounds) - 1
        timing.threads = self.threads

    def run(self, job: Job[Total], blocks: Sequence[int] | None = None) -> Total:
        with self._timed(True, self._n_blocks if blocks is None else len(blocks)):
            return super().run(job, blocks)

    def map(
        self, function: Callable[..., Any], items: Iterable[Any], *others: Any, **options: Any
    ) -> Generator[tuple[int, Any], None, None]:
        with self._timed(False, len(items := list(items))):
            yield from super().map(function, items, *others, **options)

    @contextmanager
    def _timed(self, is_pass: bool, pieces: int) -> Iterator[None]:
        began, before = perf_counter(), self._work()
        yield
        step = TimedStep(is_pass, perf_counter() - began, self._work() - before, max(pieces, 1))
        self._steps.append(step)

    def _work(self) -> float:
        return self.usage.reading_seconds + self.usage.computing_seconds
