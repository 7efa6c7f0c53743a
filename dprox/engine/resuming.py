"""Ties a fit's journal to its checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dprox.engine.checkpoint import Checkpoint
from dprox.engine.signatures import signature
from dprox.solvers.fitting.journal import Journal


@contextmanager
def resumed(journal: Journal, directory: Path, identity: dict[str, Any]) -> Iterator[None]:
    """Restore the journal, then save it after each pass, at intervals, and on an interrupt."""
    checkpoint = Checkpoint(directory, {name: signature(part) for name, part in identity.items()})
    if saved := checkpoint.load():
        journal.restore(saved)

    def save(now: bool) -> None:
        if (now or checkpoint.due()) and (state := journal.as_arrays()):
            checkpoint.save(state)

    journal.on_change = save
    try:
        yield
    except BaseException:
        save(True)
        raise
