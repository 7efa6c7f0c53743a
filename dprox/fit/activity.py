"""What a fit is doing now. The fit writes here, and the display reads from another thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from time import perf_counter

from dprox.display import DISPLAY, Line
from dprox.engine.execution.jobs import Executor
from dprox.solvers.outcome import Record
from dprox.solvers.path.progress import Progress


class Activity:
    """One call of `fit` or `path`."""

    def __init__(self) -> None:
        self._phase: str | None = None
        self._reading: tuple[Executor, int] | None = None  # and the lines of one pass
        self._solving: tuple[Progress, int] | None = None  # and its number of folds
        self._passes, self._bytes = 0.0, 0  # of the executors that are closed
        self._finished: set[float] = set()  # the alphas of this path, from earlier solves
        self._loss_scale: float | None = None
        self._best = inf
        self._record: Record | None = None
        self._began = perf_counter()

    @contextmanager
    def shown(self) -> Iterator[None]:
        """On standard error, where a line with the totals stays at the end."""
        with DISPLAY.showing(self.line):
            DISPLAY.announce("Reading the data")
            yield
        DISPLAY.write(f"Finished: {', '.join([f'{self._passes:.1f} passes', *self._costs(0)])}")

    @contextmanager
    def reading(self, executor: Executor, lines: int) -> Iterator[None]:
        self._phase, self._reading = "Preparing", (executor, lines)
        try:
            yield
        finally:
            self._reading = None
            self._passes += executor.usage.lines_read / lines
            self._bytes += executor.usage.bytes_read

    @contextmanager
    def solving(self, progress: Progress, n_folds: int) -> Iterator[None]:
        self._phase = "Validating" if n_folds > 1 else "Fitting"
        self._solving = progress, n_folds
        try:
            yield
        finally:
            self._solving = None
            self._finished = self._finished.union(_alphas(progress))

    def start_path(self, loss_scale: float | None) -> None:
        """The next solves continue one path. Its error may be a known multiple of the loss."""
        self._finished, self._loss_scale = set(), loss_scale

    def start_scoring(self) -> None:
        self._phase = "Scoring"

    def end_scoring(self) -> None:
        self._phase = "Validating"

    def note_error(self, error: float) -> None:
        self._best = min(self._best, error)

    def note_record(self, record: Record) -> None:
        self._record = record

    def line(self) -> Line | None:
        if self._phase is None:
            return None
        place, share = self._place()
        details = [text for text in (place, self._lowest()) if text]
        nbytes = 0
        if reading := self._reading:
            executor, lines = reading
            passes, nbytes = executor.usage.lines_read / lines, executor.usage.bytes_read
            passes, part = self._passes + passes, executor.lines_under_way() / lines
            nbytes += round(part * nbytes / max(passes - self._passes, 1))
            under_way = f"pass {round(passes) + 1} at {part:.0%}"
            details += [under_way] if part else [f"{passes:.1f} passes"] * (passes > 0)
        return Line(self._phase, ", ".join(details + self._costs(nbytes)), share)

    def _place(self) -> tuple[str, float | None]:
        """The alpha that was last worked on, and the share of the path that is certified."""
        progress, n_folds = self._solving or (Progress(), 1)
        alphas, finished = _alphas(progress), self._finished
        total = len(finished.union(alphas))
        if total < 2:
            return "", None
        done = min(len(finished) + len(progress.closed) / n_folds, total)
        if (goal := progress.current) is None:
            return f"alpha {int(done)} of {total}", done / total
        number = sum(alpha >= goal.alpha for alpha in finished.union(alphas))
        return f"alpha {number} of {total}", done / total

    def _lowest(self) -> str:
        """During a solve only the validation loss is known; other scores come after it."""
        loss = solving[0].lowest_loss if (solving := self._solving) else inf
        if self._loss_scale is not None:
            self.note_error(self._loss_scale * loss)
        if self._best < inf:
            return f"best error {self._best:.4g}"
        return f"best loss {loss:.4g}" if loss < inf else ""

    def _costs(self, nbytes: int) -> list[str]:
        costs = []
        if (record := self._record) and record.gap is not None:
            costs.append(f"gap {record.gap:.1e}")
        elif record and record.stationarity is not None:
            costs.append(f"stationarity {record.stationarity:.1e}")
        speed = (self._bytes + nbytes) / (perf_counter() - self._began)
        return [*costs, f"{speed / 1e9:.2f} GB/s"] if speed else costs


def _alphas(progress: Progress) -> list[float]:
    return [] if progress.alphas is None else progress.alphas.tolist()
