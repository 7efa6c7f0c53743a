"""Per-column values that come with the names of their columns, as a pandas Series does."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.errors import InputError
from dprox.penalties.common import store

_SHOWN = 10


@dataclass(frozen=True)
class Named:
    """A Series without pandas, which a model file can hold."""

    names: list[Any]
    values: list[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self.values, dtype)

    def positions(self, wanted: Sequence[Any], what: str, noun: str = "column") -> list[int]:
        """Where each of the wanted names is. Both sides must have the same names, once each."""
        if self.names == list(wanted):
            return list(range(len(wanted)))
        given, needed = Counter(self.names), Counter(wanted)
        faults = {
            "no entry for": [name for name in needed if name not in given],
            f"no {noun} called": [name for name in given if name not in needed],
            "more than one called": [name for name, n in (given | needed).items() if n > 1],
        }
        if found := [f"{fault} {_listed(names)}" for fault, names in faults.items() if names]:
            raise InputError(
                f"The Series given as the penalty's {what} is matched to the {noun}s by name, but "
                f"there is {'; '.join(found)}. To match by position, pass its to_numpy()."
            )
        position = {name: index for index, name in enumerate(self.names)}
        return [position[name] for name in wanted]


def as_named(values: Any) -> Named | None:
    """None unless it is a Series with text in its index: numbers there are no names."""
    if isinstance(values, Named):
        return values
    index: Any = getattr(values, "index", None)
    if not hasattr(index, "tolist") or np.ndim(values) != 1:
        return None
    names = index.tolist()
    return Named(names, values.tolist()) if any(isinstance(n, str) for n in names) else None


def keep_names(penalty: Any, *fields: str) -> None:
    """Note which of these fields hold a Series, before they are turned into arrays."""
    found = {name: named for name in fields if (named := as_named(getattr(penalty, name)))}
    if found:
        store(penalty, "_named", found)


def named_fields(penalty: Any) -> dict[str, Named]:
    """What `keep_names` noted."""
    return dict(getattr(penalty, "_named", {}))


def for_columns(penalty: Any, columns: Array | None) -> Any:
    """The penalty with its Series in the order of these columns, if the data has names."""
    if columns is None or not named_fields(penalty):
        return penalty
    arranged = {
        field: getattr(penalty, field)[named.positions(list(columns), field)]
        for field, named in named_fields(penalty).items()
    }
    return replace(penalty, **arranged)


def _listed(names: list[Any]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(map(repr, names[:_SHOWN])) + more
