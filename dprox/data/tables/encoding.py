"""How the columns of a raw table become the columns of X. Stores and models carry this."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dprox.arrays import Array
from dprox.data.source import Matrix

MISSING_RULES = ("refuse", "drop", "mean")
# Version 1 had no `in_days`, read R's bare NA as a level, and read 1_000 as a number.
VERSION = 2


class Coded(NamedTuple):
    """A text column, as its distinct values and each row's position among them."""

    levels: list[str]
    codes: Array

    def decode(self) -> Array:
        return np.array(self.levels, dtype=object)[self.codes]


def _indicated(levels: list[str]) -> list[str]:
    """Of two levels only the second gets a column: the first would merely mirror it."""
    return levels[1:] if len(levels) == 2 else levels


@dataclass(frozen=True)
class Encoding:
    """X holds the `numeric` columns, then an indicator for each level of each text column."""

    numeric: list[str]
    levels: dict[str, list[str]] = field(default_factory=dict)
    target: str | None = None
    text_target: bool = False
    weight: str | None = None
    missing: str = "refuse"
    means: list[float] | None = None  # of the numeric columns, if they fill missing values
    in_days: list[str] = field(default_factory=list)  # the columns of dates or durations
    decimal_comma: bool = False  # as in the first file
    version: int = VERSION

    def to_json(self) -> dict[str, Any]:
        return {"kind": "table", **asdict(self)}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Encoding":
        fields = {key: value for key, value in values.items() if key != "kind"}
        return cls(**{"version": 1, **fields})

    @cached_property
    def feature_names(self) -> list[str]:
        pairs = ((name, level) for name in self.levels for level in _indicated(self.levels[name]))
        return [*self.numeric, *(f"{name}={level}" for name, level in pairs)]

    @property
    def source_columns(self) -> list[str]:
        return [*self.numeric, *(n for n in self.levels for _ in _indicated(self.levels[n]))]

    @property
    def sparse(self) -> bool:
        """Sparse rows are slower per value, so they pay only where most values are zero."""
        return 4 * (len(self.numeric) + len(self.levels)) < len(self.feature_names)

    def matrix(self, numbers: Array, texts: list[Coded], dtype: Any = np.float64) -> Matrix:
        """Rows of X. A level that was never seen sets no indicator."""
        if self.means is not None:
            numbers = np.where(np.isnan(numbers), self.means, numbers)
        if not texts:
            return numbers.astype(dtype, copy=False)
        rows, columns = self._indicators(texts)
        if self.sparse:
            shape = (len(numbers), len(self.feature_names) - len(self.numeric))
            places = (rows, columns - len(self.numeric))
            ones = sparse.csr_array((np.ones(len(rows), dtype), places), shape=shape)
            return sparse.hstack([sparse.csr_array(numbers.astype(dtype)), ones], format="csr")
        matrix = np.zeros((len(numbers), len(self.feature_names)), dtype)
        matrix[:, : len(self.numeric)] = numbers
        matrix[rows, columns] = 1
        return matrix

    def count_unseen(self, texts: list[Coded]) -> dict[str, int]:
        """For each text column, the rows whose level is not known."""
        return {
            name: int(np.array([level not in known for level in text.levels])[text.codes].sum())
            for name, known, text in zip(self.levels, self._columns, texts, strict=True)
        }

    def _indicators(self, texts: list[Coded]) -> tuple[Array, Array]:
        columns = np.stack(
            [
                np.array([known.get(level, -1) for level in text.levels], np.int32)[text.codes]
                for known, text in zip(self._columns, texts, strict=True)
            ],
            axis=1,
        )
        return np.nonzero(columns >= 0)[0], columns[columns >= 0]

    @cached_property
    def _columns(self) -> list[dict[str, int]]:
        """For each text column, the column of X that each level sets, or -1."""
        lookups, start = [], len(self.numeric)
        for levels in self.levels.values():
            own = {level: start + i for i, level in enumerate(_indicated(levels))}
            lookups.append(dict.fromkeys(levels, -1) | own)
            start += len(own)
        return lookups


def source_columns(encoding: dict[str, Any] | None, names: Sequence[Any]) -> list[Any]:
    """For each feature, the table's column that it encodes; or its own name, without a table."""
    if (encoding or {}).get("kind") != "table":
        return list(names)
    return Encoding.from_json(encoding or {}).source_columns
