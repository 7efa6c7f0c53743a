"""Ties a fit's journal to its checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dprox.data.layout import digest
from dprox.engine.checkpoint import Checkpoint
from dprox.solvers.journal import Journal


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


def signature(part: Any) -> Any:
    """A JSON value that changes when the part does. Arrays are hashed."""
    if isinstance(part, np.ndarray):
        return digest(part.shape, part.astype(str) if part.dtype.kind in "OT" else part)
    if isinstance(part, np.generic):
        return part.item()
    if part is None or isinstance(part, bool | int | float | str):
        return part
    if isinstance(part, list | tuple):
        return [signature(member) for member in part]
    if is_dataclass(part):
        members = {field.name: getattr(part, field.name) for field in fields(part)}
    else:
        members = part if isinstance(part, dict) else getattr(part, "__dict__", {})
    return [type(part).__name__, {str(name): signature(v) for name, v in members.items()}]
