"""Progress on standard error: a bar in terminals and notebooks, and plain lines in a file.

A timer thread draws it, so it keeps moving through a long pass or a long solve.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from time import monotonic
from typing import NamedTuple

from tqdm import tqdm

SECONDS_BETWEEN_FRAMES = 0.25
SECONDS_BETWEEN_LINES = 1.5


class Line(NamedTuple):
    """What to show. Narrow terminals cut the end of `details` off."""

    phase: str
    details: str = ""
    share: float | None = None  # of the phase that is done, if that is known


LineMaker = Callable[[], Line | None]


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's own timer thread would outlive the display


class Display:
    """Shows the line of the newest `showing` block that has one, or else the last announcement."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._makers: list[LineMaker] = []
        self._announced: Line | None = None
        self._bar: tqdm | None = None
        self._stop = threading.Event()
        self._began, self._printed_at = 0.0, -inf

    @contextmanager
    def showing(self, maker: LineMaker = lambda: None) -> Iterator[None]:
        """Blocks may nest, or overlap in several threads: they share one bar."""
        with self._lock:
            self._makers.append(maker)
            if len(self._makers) == 1:
                self._began = self._printed_at = monotonic()
                self._stop = threading.Event()
                threading.Thread(target=self._tick, args=[self._stop], daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                self._makers.remove(maker)
                self.clear()
                if not self._makers:
                    self._stop.set()

    def announce(self, phase: str, at_once: bool = False) -> None:
        with self._lock:
            self._announced = Line(phase)
            if at_once:
                self._draw(self._announced)

    def write(self, text: str) -> None:
        """A line that stays."""
        with self._lock:
            if self._bar is not None:
                self._bar.clear()
            print(text, file=sys.stderr, flush=True)

    def clear(self) -> None:
        """Remove the bar and the announcement, as before results are printed."""
        with self._lock:
            if self._bar is not None:
                self._bar.close()
            self._bar = self._announced = None

    def _tick(self, stop: threading.Event) -> None:
        while not stop.wait(SECONDS_BETWEEN_FRAMES):
            with self._lock:
                if _redraws() or monotonic() - self._printed_at >= SECONDS_BETWEEN_LINES:
                    lines = (maker() for maker in reversed(self._makers))
                    if line := next(filter(None, lines), self._announced):
                        self._draw(line)

    def _draw(self, line: Line) -> None:
        clock = tqdm.format_interval(monotonic() - self._began)
        if not _redraws():
            self._printed_at = monotonic()
            self.write(f"{clock} {line.phase}{': ' * bool(line.details)}{line.details}")
            return
        if self._bar is None:
            self._bar = _Bar(total=1, bar_format="{desc}", leave=False, dynamic_ncols=True)
        meter = "" if line.share is None else " |{bar:8}|"
        self._bar.bar_format, self._bar.n = "{desc}" + meter + " {unit}", line.share or 0
        self._bar.desc, self._bar.unit = f"{clock} {line.phase}", line.details
        self._bar.refresh()


def _redraws() -> bool:
    """A notebook's stream is no terminal, but it does return the carriage."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


DISPLAY = Display()  # one for the process, which has one standard error
