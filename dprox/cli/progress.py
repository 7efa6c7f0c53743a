"""What goes to standard error: one line of progress, and notes that stay."""

import logging
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dprox.solvers.outcome import Record

logger = logging.getLogger("dprox")

_ERASE_LINE = "\r\x1b[K"


def printable(text: str) -> str:
    """Users' text without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def note(message: str) -> None:
    logger.warning("%s", message)


def show_record(record: "Record") -> None:
    name, value = ("stationarity", record.stationarity)
    if record.gap is not None:
        name, value = "gap", record.gap
    measure = "" if value is None else f"  {name} {value:.1e}"
    speed = record.bytes_read / max(record.seconds, 1e-9) / 1e9
    logger.info("passes %.1f%s  %.2f GB/s", record.passes, measure, speed)


class _Display(logging.Handler):
    """Progress (INFO) overwrites itself on a terminal, and is a line now and then in a log."""

    def __init__(self) -> None:
        super().__init__()
        self.terminal = sys.stderr.isatty()
        self.due: dict[object, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        if record.levelno > logging.INFO:
            self.write(text + "\n")
        elif monotonic() >= self.due.get(record.msg, 0):
            self.due[record.msg] = monotonic() + (0.1 if self.terminal else 5)
            width = shutil.get_terminal_size().columns - 1
            self.write(text[:width] if self.terminal else text + "\n")

    def write(self, text: str) -> None:
        print(_ERASE_LINE * self.terminal + text, end="", file=sys.stderr, flush=True)

    def flush(self) -> None:
        if self.terminal:
            self.write("")


def clear() -> None:
    """Remove the progress line, before results are printed."""
    for handler in logger.handlers:
        handler.flush()


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note(f"dprox: warning: {message}")


@contextmanager
def reporting() -> Iterator[None]:
    display, level = _Display(), logger.level
    logger.addHandler(display)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield
    finally:
        clear()
        logger.removeHandler(display)
        logger.setLevel(level)
