"""The columns of a table that are no features."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from os import PathLike
from typing import Any

from dprox.errors import InputError

TEST_LABELS = ("test", "testing")
_TRAINING_LABELS = ("train", "training", "-1", "-1.0")
_NAMED_FOR_TRAINING = re.compile(r"(?!no[nt])(.*[^a-z])?(is|in)?train", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Roles:
    """The names of those columns. The event of a survival time is a second target."""

    target: str | None = None
    more_targets: tuple[str, ...] = ()
    event: bool = False  # whether the second target is one
    weight: str | None = None
    offset: str | None = None
    folds: str | None = None
    groups: str | None = None

    @classmethod
    def of(cls, named: Mapping[str, Any]) -> "Roles":
        """From the name for each role. The target's may be a list."""
        target, *more = named["target"] if is_names(named.get("target")) else [named.get("target")]
        event = isinstance(named.get("target"), SurvivalNames)
        return Roles(**{**named, "target": target, "more_targets": tuple(more), "event": event})

    @classmethod
    def recorded(cls, encoding: Mapping[str, Any] | None) -> "Roles":
        """Those of the table or frame that a model was fitted on."""
        if encoding is None or encoding.get("kind") not in ("table", "frame"):
            return Roles(offset=(encoding or {}).get("offset"))
        found = {each.name: encoding.get(each.name) for each in fields(Roles)}
        return Roles(**found | {"more_targets": tuple(found["more_targets"] or ())})  # type: ignore[arg-type]

    @property
    def targets(self) -> list[str]:
        return [] if self.target is None else [self.target, *self.more_targets]

    @property
    def role_columns(self) -> list[str]:
        others = (self.weight, self.offset, self.folds, self.groups)
        return [*self.targets, *(name for name in others if name is not None)]

    @property
    def by_role(self) -> dict[str, Any]:
        """Undoes `of`."""
        named = {each.name: getattr(self, each.name) for each in fields(Roles)}
        kind = SurvivalNames if named.pop("event") else TargetNames
        if named.pop("more_targets"):
            named["target"] = kind(self.targets)
        return {role: name for role, name in named.items() if name is not None}


def is_names(value: Any) -> bool:
    return (
        isinstance(value, list | tuple) and bool(value) and all(isinstance(v, str) for v in value)
    )


class TargetNames(tuple[str, ...]):
    """The names of several targets, which a plain list of class labels cannot be taken for."""


class SurvivalNames(TargetNames):
    """The names of a time and of its event."""


def with_event(target: Any, event: str | None) -> Any:
    if event is None:
        return str(target) if isinstance(target, int | PathLike) else target
    if not isinstance(target, str) or not isinstance(event, str):
        raise InputError("--event names a column, and --target must name that of the times.")
    return SurvivalNames([target, event])


def only_trains(label: Any, column: str | None) -> bool:
    """Whether rows with this label in a column of folds are never validated on.

    True marks the held-out rows, except in a column with a name such as `train` or `is_training`.
    """
    trains = "true" if _NAMED_FOR_TRAINING.match(column or "") else "false"
    return str(label).casefold() in (*_TRAINING_LABELS, trains)
