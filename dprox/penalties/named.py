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

    def applies_to(self, wanted: Sequence[Any] | None) -> bool:
        """Numbers in an index are often left over from a table's rows, so they must all match."""
        if wanted is None:
            return False
        return (_has_text(self.names) and _has_text(wanted)) or set(self.names) == set(wanted)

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
    """None unless it is a Series with an index of its own, rather than 0, 1, 2 and so on."""
    if isinstance(values, Named):
        return values
    index: Any = getattr(values, "index", None)
    if not hasattr(index, "tolist") or np.ndim(values) != 1:
        return None
    names = index.tolist()
    numbered = all(isinstance(name, int | float) for name in names)
    is_own = _has_text(names) or (numbered and names != list(range(len(names))))
    return Named(names, values.tolist()) if is_own else None


def keep_names(penalty: Any, *fields: str) -> None:
    """Note which of these fields hold a Series, before they are turned into arrays."""
    found = {name: named for name in fields if (named := as_named(getattr(penalty, name)))}
    if found:
        store(penalty, "_named", found)


def named_fields(penalty: Any) -> dict[str, Named]:
    """What `keep_names` noted."""
    return dict(getattr(penalty, "_named", {}))


def for_columns(penalty: Any, columns: list[Any] | None) -> Any:
    """The penalty with its Series in the order of these columns, if the data has names."""
    if columns is None:
        return penalty
    arranged = {
        field: getattr(penalty, field)[named.positions(columns, field)]
        for field, named in named_fields(penalty).items()
        if named.applies_to(columns)
    }
    return replace(penalty, **arranged) if arranged else penalty


def _has_text(names: Sequence[Any]) -> bool:
    return any(isinstance(name, str) for name in names)


def _listed(names: list[Any]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(map(repr, names[:_SHOWN])) + more
