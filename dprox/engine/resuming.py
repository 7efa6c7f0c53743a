"""Ties a fit's journal to its checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from dprox.data.layout import digest
from dprox.engine.checkpoint import Checkpoint
from dprox.solvers.fitting.journal import Journal

_DEEPEST = 8  # objects may refer to each other in a circle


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


def signature(part: Any, depth: int = 0) -> Any:
    """A JSON value that changes when the part does, also for a user's own loss or penalty."""
    if part is None or isinstance(part, bool | int | float | str):
        return part
    if isinstance(part, np.generic):
        return signature(part.item())
    if isinstance(part, type | ModuleType | np.ufunc) or depth > _DEEPEST:
        return getattr(part, "__name__", "")
    if hasattr(part, "__array__"):
        values = np.asarray(part)
        return digest(values.shape, values.astype(str) if values.dtype.kind in "OT" else values)
    if isinstance(part, list | tuple):
        return [signature(member, depth + 1) for member in part]
    if isinstance(part, set | frozenset):
        return sorted(str(signature(member, depth + 1)) for member in part)
    members = {str(name): signature(value, depth + 1) for name, value in _members(part).items()}
    return [type(part).__name__, members]


def _members(part: Any) -> dict[Any, Any]:
    if isinstance(part, dict):
        return part
    if is_dataclass(part):
        return {field.name: getattr(part, field.name) for field in fields(part)}
    if isinstance(part, CodeType):
        return {"code": part.co_code.hex(), "constants": part.co_consts, "names": part.co_names}
    if isinstance(function := getattr(part, "py_func", part), FunctionType):  # Numba's wrapper
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
        return {"code": function.__code__, "defaults": function.__defaults__, "captured": captured}
    if isinstance(part, partial):
        return {"function": part.func, "arguments": part.args, "keywords": part.keywords}
    if isinstance(part, bytes | range | slice | complex | PurePath):
        return {"value": repr(part)}
    slots = {name: getattr(part, name, None) for name in getattr(part, "__slots__", ())}
    return slots | getattr(part, "__dict__", {})
