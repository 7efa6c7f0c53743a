"""Per-column values that come with the names of their columns, in a Series or a dict.

A penalty is made before the data is seen. So it keeps such values aside, in its attribute `_named`,
and a fit calls `for_columns` to get a penalty that holds arrays in the data's order. A Series can
also be used by position. A dict cannot, which the attribute `_waits_for` records.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.errors import InputError
from dprox.messages import listing
from dprox.penalties.common import store

_UNLISTED = {"factors": 1.0, "lower": -np.inf, "upper": np.inf}  # for a column that a dict omits

Origins = list[list[Any]]  # lists with a name for each column, from the more specific on


@dataclass(frozen=True)
class Named:
    """A Series without pandas, which a model file can hold."""

    names: list[Any]
    values: list[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self.values, dtype)

    def items(self) -> Iterator[tuple[Any, Any]]:
        return zip(self.names, self.values, strict=True)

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
        if found := [f"{fault} {listing(names)}" for fault, names in faults.items() if names]:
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
        store(penalty, "_named", named_fields(penalty) | found)


def named_fields(penalty: Any) -> dict[str, Any]:
    """What `keep_names` and `waits_for_names` noted."""
    return dict(getattr(penalty, "_named", {}))


def waits_for_names(penalty: Any, *fields: str) -> bool:
    """Whether one of these fields holds a dict, which only `for_columns` can make an array of."""
    given = {name: getattr(penalty, name) for name in fields}
    pair = given.pop("bounds", None)
    halves = pair if isinstance(pair, list | tuple) and len(pair) == 2 else ()
    waits = any(isinstance(value, Mapping) for value in [*given.values(), *halves])
    if waits or any(map(as_named, halves)):
        noted = (given if waits else {}) | ({"bounds": halves} if halves else {})
        store(penalty, "_named", named_fields(penalty) | noted)
    if waits:
        store(penalty, "_waits_for", "values")
    return waits


def groups_wait_for_names(penalty: Any) -> bool:
    """Whether a group penalty has no groups yet, or has them as a dict or as lists of names."""
    groups = penalty.groups
    lists = [g for g in groups if isinstance(g, list | tuple)] if isinstance(groups, list) else []
    waits = groups is None or isinstance(groups, Mapping) or any(map(_has_text, lists))
    if waits:
        store(penalty, "_waits_for", "groups")
    return waits


def refuse_names(penalty: Any) -> None:
    """For a penalty that is used without `for_columns`, as by `minimize`."""
    if hasattr(penalty, "_waits_for"):
        raise InputError("The penalty must go by position here: the coefficients have no names.")


def for_columns(
    penalty: Any, columns: list[Any] | None, origins: Callable[[], Origins] = list
) -> Any:
    """The penalty with what it has by name in the order of these columns, if the data has names.

    `origins` gives the other names that columns answer to, as those of a table that they encode.
    """
    given = named_fields(penalty)
    if getattr(penalty, "_waits_for", None) == "groups":
        return replace(penalty, **_groups(penalty, _ColumnNames(columns, origins())))
    if not given:
        return penalty
    known = _ColumnNames(columns, origins())
    arranged: dict[str, Any] = {}
    for field, values in given.items():
        if field == "bounds":
            arranged[field] = tuple(map(known.arranged, values, ("lower", "upper")))
        elif isinstance(values, Named) and isinstance(
            stored := getattr(penalty, field), np.ndarray
        ):
            applies = values.applies_to(columns)
            arranged[field] = stored[known.positions(values, field)] if applies else stored
        else:
            arranged[field] = known.arranged(values, field)
    return replace(penalty, **arranged)


class _ColumnNames(NamedTuple):
    labels: list[Any] | None
    origins: Origins

    def arranged(self, values: Any, field: str) -> Any:
        """A dict or Series as a value for each column; anything else as it is."""
        if isinstance(values, Mapping):
            return [values.get(key, _UNLISTED[field]) for key in self.keys(values, field)]
        named = as_named(values)
        if named is None or not named.applies_to(self.labels):
            return values if named is None else named.values
        return [named.values[at] for at in self.positions(named, field)]

    def positions(self, named: Named, field: str) -> list[int]:
        if not self.origins:
            return named.positions(self.labels or [], field)
        keys = self._keys(set(named.names))
        distinct = list(dict.fromkeys(keys))
        position = dict(zip(distinct, named.positions(distinct, field), strict=True))
        return [position[key] for key in keys]

    def keys(self, given: Collection[Any], field: str) -> list[Any]:
        """For each column the most specific of its names that is `given`, or else its term."""
        if self.labels is None:
            raise InputError(f"The penalty's {field} must go by position: X has no names.")
        known = set(self.labels).union(*self.origins)
        if unknown := [name for name in given if name not in known]:
            raise InputError(
                f"X has no column called {listing(unknown)}, for the penalty's {field}."
            )
        return self._keys(given)

    def _keys(self, given: Collection[Any]) -> list[Any]:
        return [
            next((name for name in names if name in given), names[min(1, len(names) - 1)])
            for names in zip(self.labels or [], *self.origins, strict=True)
        ]


def _groups(penalty: Any, columns: _ColumnNames) -> dict[str, Any]:
    """Columns that no group lists form one group for each column of the table."""
    listed, weights = {} if penalty.groups is None else penalty.groups, penalty.weights
    if not isinstance(listed, Mapping):
        lists = [[names] if isinstance(names, str) else names for names in listed]
        listed = {name: number for number, names in enumerate(lists) for name in names}
        if len(listed) < sum(map(len, lists)):
            raise InputError("groups overlap: a column is listed twice")
        if weights is not None and not hasattr(weights, "items"):
            if len(weights) != len(lists):
                raise InputError(f"{len(weights)} group weights for {len(lists)} groups")
            weights = dict(enumerate(weights))
    if weights is not None and not hasattr(weights, "items"):
        raise InputError("Groups that go by name take their weights as a dict, by label.")
    weights = {} if weights is None else dict((as_named(weights) or weights).items())
    labels = [(key in listed, listed.get(key, key)) for key in columns.keys(listed, "groups")]
    sizes = Counter(labels)
    if unknown := list(weights.keys() - {label for _, label in sizes}):
        raise InputError(f"The group weights name {listing(unknown)}, but there is no such group.")
    number = {label: at for at, label in enumerate(sizes)}
    return {
        "groups": np.array([number[label] for label in labels]),
        "weights": [weights.get(label, size**0.5) for (_, label), size in sizes.items()],
    }


def _has_text(names: Sequence[Any]) -> bool:
    return any(isinstance(name, str) for name in names)
