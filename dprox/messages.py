"""Phrases that messages share."""

from collections.abc import Callable, Sequence
from typing import Any


def quoted(name: Any) -> str:
    """Text in quotes and cut short, since a damaged file can make a name of any length."""
    return repr(str(name)[:40] if isinstance(name, str) else name)


def listing(items: Sequence[Any], limit: int = 10, show: Callable[[Any], str] = quoted) -> str:
    """The first few, as in "'a', 'b' and 3 more"."""
    shown = ", ".join(map(show, items[:limit]))
    return f"{shown} and {len(items) - limit:,} more" if len(items) > limit else shown
