"""What goes to standard error: progress, and notes that stay."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dprox.display import DISPLAY

logger = logging.getLogger("dprox")
clear = DISPLAY.clear


def printable(text: str) -> str:
    """Users' text without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def note(message: str) -> None:
    logger.warning("%s", message)


class _Handler(logging.Handler):
    """INFO is progress, of which the first message of each kind is never skipped."""

    def __init__(self) -> None:
        super().__init__()
        self._kinds: set[object] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        if record.levelno > logging.INFO:
            DISPLAY.write(text)
        else:
            DISPLAY.announce(text, at_once=record.msg not in self._kinds)
            self._kinds.add(record.msg)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note(f"dprox: warning: {message}")


@contextmanager
def reporting() -> Iterator[None]:
    handler, level = _Handler(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with DISPLAY.showing(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            DISPLAY.announce("Working")  # shown only if the command takes a while
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
