"""How to make features of a table's columns: the keywords of `convert` and `open_dataset`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

from dprox.errors import InputError

MISSING_RULES = ("refuse", "drop", "mean")


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    columns: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    date_parts: Sequence[str] = ()
    interact: Sequence[Any] = ()  # each "a:b", or a pair of names
    min_count: int = 1
    missing: str = "refuse"
    float32: bool = False

    @classmethod
    def of(cls, **given: Any) -> "TableOptions":
        """Checked, and with a single name as a list of one."""
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in given if name not in known]:
            raise InputError(f"There is no option {unknown[0]!r}; tables have {', '.join(known)}.")
        for name in given.keys() & {"columns", "drop", "categorical", "date_parts", "interact"}:
            entries = () if given[name] is None else given[name]
            entries = [entries] if isinstance(entries, str | int) else entries
            given[name] = tuple(entries if name == "interact" else map(str, entries))
        options = cls(**given)
        check_rule(options.missing)
        if not isinstance(options.min_count, Integral) or options.min_count < 1:
            raise InputError(f"min_count must be a count from 1, not {options.min_count!r}.")
        return replace(options, min_count=int(options.min_count))

    @property
    def given(self) -> list[str]:
        """The options that are not at their defaults."""
        return [each.name for each in fields(self) if getattr(self, each.name) != each.default]


def check_rule(missing: Any) -> str:
    if missing not in MISSING_RULES:
        raise InputError(f"missing must be one of {MISSING_RULES}, not {missing!r}.")
    return str(missing)
