"""Phrases that messages share."""

from collections.abc import Callable, Sequence
from typing import Any

_LONGEST_NAME = 100


def quoted(name: Any) -> str:
    """Text in quotes and cut short, since a damaged file can make a name of any length."""
    if not isinstance(name, str):
        return repr(name)
    return repr(str(name)[:_LONGEST_NAME]) + "..." * (len(name) > _LONGEST_NAME)


def listing(items: Sequence[Any], limit: int = 10, show: Callable[[Any], str] = quoted) -> str:
    """The first few, as in "'a', 'b' and 3 more"."""
    shown = ", ".join(map(show, items[:limit]))
    return f"{shown} and {len(items) - limit:,} more" if len(items) > limit else shown
