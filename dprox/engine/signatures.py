"""Tells settings apart, so that a checkpoint is never resumed by another fit."""

import dis
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dprox.data.layout import digest

_DEEPEST = 8  # objects may refer to each other in a circle
_NAMED = type | ModuleType | np.ufunc | BuiltinFunctionType
_DATA = int | float | str | tuple | list | dict | np.ndarray | np.generic


def signature(part: Any, depth: int = 0) -> Any:
    """A JSON value that changes when the part does, also for a user's own loss or penalty."""
    if part is None or isinstance(part, bool | int | float | str):
        return part
    if isinstance(part, np.generic):
        return signature(part.item())
    if isinstance(part, _NAMED) or depth > _DEEPEST:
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
    if isinstance(part, CodeType):
        return {"code": part.co_code.hex(), "constants": part.co_consts, "names": part.co_names}
    if isinstance(function := getattr(part, "py_func", part), FunctionType):  # Numba's wrapper
        return _function_members(function)
    if isinstance(part, MethodType):
        return {"function": part.__func__, "owner": part.__self__}
    if isinstance(part, staticmethod | classmethod):
        return {"function": part.__func__}
    if isinstance(part, property):
        return {"function": part.fget}
    if isinstance(part, partial):
        return {"function": part.func, "arguments": part.args, "keywords": part.keywords}
    if isinstance(part, bytes | range | slice | complex | PurePath):
        return {"value": repr(part)}
    return _users_definitions(type(part)) | _attributes(part)


def _attributes(part: Any) -> dict[str, Any]:
    """Without cached ones, which come with use."""
    slots = {name: getattr(part, name, None) for name in getattr(part, "__slots__", ())}
    return {
        name: value
        for name, value in (slots | getattr(part, "__dict__", {})).items()
        if not isinstance(getattr(type(part), name, None), cached_property)
    }


def _users_definitions(kind: type) -> dict[str, Any]:
    """The methods and constants that a user's subclass adds to one of dprox's classes."""
    users = [base for base in kind.__mro__ if not base.__module__.startswith("dprox.")]
    if len(users) == len(kind.__mro__):
        return {}
    return {
        f"{base.__name__}.{name}": value
        for base in users
        for name, value in vars(base).items()
        if not name.startswith(("__", "_abc_"))
    }


def _function_members(function: FunctionType) -> dict[str, Any]:
    """Its code, with the data and the helpers that it takes from its module."""
    scope = function.__globals__
    used = {name: scope.get(name) for name in _global_names(function.__code__)}
    return {
        "code": function.__code__,
        "defaults": (function.__defaults__, function.__kwdefaults__),
        "captured": [cell.cell_contents for cell in function.__closure__ or ()],
    } | {
        f"global {name}": value
        for name, value in used.items()
        if isinstance(value, _DATA) or getattr(value, "__module__", "") == function.__module__
    }


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _global_names(instruction.argval)
