"""Values as JSON and plain arrays. Decoding builds only the classes that are listed here."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from dprox import losses, penalties, restarts, solvers, steps
from dprox.arrays import Array
from dprox.errors import InputError
from dprox.losses.base import Loss
from dprox.models.prediction.outputs import has_link
from dprox.models.results import Curve, Path, Result
from dprox.penalties.named import Named, as_named, named_fields
from dprox.solvers.outcome import Record, Status
from dprox.solvers.path.route import Route


@dataclass(frozen=True)
class NotSaved:
    """Stands for an option that a file cannot hold. Set the option again before a new fit."""

    name: str


@dataclass(frozen=True)
class NotSavedLoss(Loss):
    """Stands for a user's own loss, as far as prediction needs none of its code."""

    name: str
    classifies: bool
    coupled: bool

    def value(self, target: Array, margin: Array) -> Array:
        raise self._refusal()

    def derivative(self, target: Array, margin: Array) -> Array:
        raise self._refusal()

    def _refusal(self) -> InputError:
        return InputError(
            f"The model's loss, {self.name!r}, is your own code, which a model file does not "
            "hold. Pass it in: dprox.load(path, loss=...)."
        )


class NotSavedLink(NotSavedLoss):
    """Stands for a user's own loss that has its own `mean`."""

    def mean(self, margin: Array) -> Array:
        raise self._refusal()


def refuse_stand_ins(options: Mapping[str, Any]) -> None:
    for option, value in options.items():
        if isinstance(value, NotSaved):
            raise InputError(
                f"{option} held an object of class {value.name}, which was not saved. "
                f"To fit again, call set_params({option}=...) first."
            )


_MODULES = (losses, penalties, solvers, steps, restarts)
_PUBLIC = [value for module in _MODULES for value in vars(module).values()]
_CLASSES = {
    kind.__name__: kind
    for kind in [
        *_PUBLIC,
        Result,
        Record,
        Route,
        Path,
        Curve,
        Named,
        NotSaved,
        NotSavedLoss,
        NotSavedLink,
    ]
    if isinstance(kind, type) and is_dataclass(kind)
}


def encode(value: Any, arrays: dict[str, Any]) -> Any:
    """The value as JSON values. Its numeric arrays are added to `arrays`."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, Status):
        return {"status": value.value}
    if isinstance(value, csr_array):
        return {"csr": encode([value.data, value.indices, value.indptr, value.shape], arrays)}
    if named := as_named(value):
        return {"object": [Named.__name__, {k: encode(v, arrays) for k, v in vars(named).items()}]}
    if hasattr(value, "__array__"):
        return _encode_array(np.asarray(value), arrays)
    if isinstance(value, Mapping):
        return {"dict": encode(list(value.items()), arrays)}
    if isinstance(value, Collection):
        return [encode(item, arrays) for item in value]
    if _CLASSES.get(type(value).__name__) is not type(value):
        return encode(_stand_in(value), arrays)
    members = {each.name: getattr(value, each.name) for each in fields(value)} | named_fields(value)
    given = {name: encode(member, arrays) for name, member in members.items()}
    if foreign := next(filter(_is_stand_in, given.values()), None):
        return foreign  # a method cannot be built without its step rule
    return {"object": [type(value).__name__, given]}


def _is_stand_in(encoded: Any) -> bool:
    return isinstance(encoded, dict) and encoded.get("object", [""])[0] == NotSaved.__name__


def _encode_array(array: Array, arrays: dict[str, Any]) -> Any:
    if array.dtype.hasobject:
        items = array.tolist()
        return {"items": items if _is_text(items) else encode(items, arrays)}
    name = f"array{len(arrays)}"
    arrays[name] = array
    return {"array": name}


def _is_text(items: Any) -> bool:
    """Such a list is JSON as it is, which matters for a million names."""
    return isinstance(items, list) and set(map(type, items)) == {str}


def _stand_in(value: object) -> NotSaved | NotSavedLoss:
    name = type(value).__name__
    if not isinstance(value, Loss):
        return NotSaved(name)
    return (NotSavedLink if has_link(value) else NotSavedLoss)(
        name, value.classifies, value.coupled
    )


def decode(value: Any, arrays: Mapping[str, Array]) -> Any:
    """Undo `encode`. Anything else raises `KeyError`, `TypeError` or `ValueError`."""
    match value:
        case list():
            return [decode(item, arrays) for item in value]
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"status": status}:
            return Status(status)
        case {"array": name}:
            return arrays[name]
        case {"items": items}:
            return np.array(items if _is_text(items) else decode(items, arrays), dtype=object)
        case {"dict": pairs}:
            return dict(decode(pairs, arrays))
        case {"csr": members}:
            *vectors, shape = decode(members, arrays)
            matrix = csr_array(tuple(vectors), shape=tuple(shape))
            matrix.check_format(full_check=True)
            return matrix
        case {"object": [name, dict() as given]}:
            return _CLASSES[name](**{key: decode(item, arrays) for key, item in given.items()})
        case dict():
            raise ValueError("unknown kind of value")
    return value
