"""Ties a fit's progress to its checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dprox.fit.checkpoint import Checkpoint
from dprox.fit.signatures import signature
from dprox.solvers.path.progress import Progress


@contextmanager
def resumed(progress: Progress, directory: Path, identity: dict[str, Any]) -> Iterator[None]:
    """Restore the progress, then save it after each pass, at intervals, and on an interrupt."""
    checkpoint = Checkpoint(directory, {name: signature(part) for name, part in identity.items()})
    if saved := checkpoint.load():
        progress.restore(saved)

    def save(now: bool) -> None:
        if (now or checkpoint.due()) and (state := progress.as_arrays()):
            checkpoint.save(state)

    progress.on_change = save
    try:
        yield
    except BaseException:
        save(True)
        raise
