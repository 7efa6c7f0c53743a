"""How the columns of a raw table become the columns of X. Stores and models carry this."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from dprox.arrays import Array
from dprox.data.matrices.coded import CodedMatrix, code_dtype
from dprox.data.roles import Roles
from dprox.data.tables.vocabulary import TextColumn

# Version 1 had no `in_days`, read R's bare NA as a level, and read 1_000 as a number.
VERSION = 2
OTHER = "(other)"  # the level that rare ones are pooled in
UNSEEN, GAP = -1, -2  # the codes of a new level, and of a missing value that has no level
_WHOLE_NUMBER = re.compile(r"(-?)0*(0|[1-9]\d*)(?:\.0)?")
_BOOLEANS = {"False": "0", "True": "1"}


def part_name(column: str, part: str) -> str:
    return f"{column}.{part}"


def pair_name(first: str, second: str) -> str:
    return f"{first}:{second}"


class _Factor:
    """The indicators of one text column, or their products with the numeric column `slope`."""

    def __init__(self, encoding: "Encoding", text: str, slope: str | None = None) -> None:
        self.text, self.slope, levels = text, slope, encoding.levels[text]
        # Of two levels only the second gets a column: the first would merely mirror it.
        self.indicated = levels[1:] if len(levels) == 2 else levels
        self._codes = dict.fromkeys(levels, 0) | {k: i for i, k in enumerate(self.indicated, 1)}
        self._rest = self._codes.get(OTHER, UNSEEN) if encoding.min_count > 1 else UNSEEN
        self._exact = encoding.version == 1

    @property
    def term(self) -> str:
        return self.text if self.slope is None else pair_name(self.slope, self.text)

    def code(self, level: str) -> int:
        """The number of the level's indicator from 1, or 0 if it has none, or `UNSEEN` or `GAP`."""
        if level in self._codes or self._exact:
            return self._codes.get(level, UNSEEN)
        if (number := _as_whole_number(level)) is not None:
            return self._by_number.get(number, self._rest)
        return self._rest if level else GAP

    @cached_property
    def _by_number(self) -> dict[str, int]:
        """The codes of the levels that spell a whole number, unless another spells it too."""
        codes: dict[str, int] = {}
        for level, code in self._codes.items():
            if (number := _as_whole_number(level)) is not None:
                codes[number] = self._rest if number in codes else code
        return codes


def _as_whole_number(level: str) -> str | None:
    """On the way through a file or a frame, 007 becomes 7, 7 becomes 7.0, and True becomes 1."""
    found = _WHOLE_NUMBER.fullmatch(_BOOLEANS.get(level, level))
    return None if found is None else found[1] + found[2]


@dataclass(frozen=True)
class Encoding(Roles):
    """X holds the `numeric` columns, their products, the indicators of `levels`, and then those
    indicators that are multiplied by a number."""

    numeric: list[str]
    levels: dict[str, list[str]] = field(default_factory=dict)  # of date parts and pairs too
    text_target: bool = False
    missing: str = "refuse"
    means: list[float] | None = None  # of the numeric columns
    shares: dict[str, list[float]] | None = None  # of the rows, at each of the `levels`
    in_days: list[str] = field(default_factory=list)  # the columns of dates or durations
    booleans: list[str] = field(default_factory=list)  # the columns in which true is the number 1
    date_parts: dict[str, list[str]] = field(default_factory=dict)
    interactions: list[list[str]] = field(default_factory=list)  # a number comes before text
    min_count: int = 1
    decimal_comma: bool = False  # as in the first file
    version: int = VERSION

    def to_json(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {"kind": "table", **values, "more_targets": list(self.more_targets)}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Encoding":
        given = {key: value for key, value in values.items() if key != "kind"}
        return cls(**{"version": 1, **given})

    def pairs(self, texts: int) -> list[list[str]]:
        """The interactions in which so many of the two columns are text."""
        return [p for p in self.interactions if sum(n not in self.numeric for n in p) == texts]

    @cached_property
    def texts(self) -> list[str]:
        """The table's own text columns."""
        return [name for name in self.levels if name not in self._origins]

    @property
    def inputs(self) -> list[str]:
        """The columns of the table that X is made from."""
        return [*self.numeric, *self.texts]

    @property
    def is_plain(self) -> bool:
        """Whether X is just the table's numeric columns."""
        return not self.levels and not self.interactions

    @cached_property
    def feature_names(self) -> list[str]:
        firsts = {pair_name(*pair): pair[0] for pair in self.pairs(texts=2)}
        names = self._number_names()
        for factor in self._factors:
            for level in factor.indicated:
                is_pair = factor.term in firsts and level not in ("", OTHER)
                names.append(f"{firsts[factor.term] if is_pair else factor.term}={level}")
        return names

    @property
    def terms(self) -> list[str]:
        """For each feature: its column, date part or interaction."""
        return [*self._number_names(), *(f.term for f in self._factors for _ in f.indicated)]

    @property
    def source_columns(self) -> list[str]:
        """The `terms`, with a date's parts under the name of its column."""
        return [self._origins.get(term, term) for term in self.terms]

    def codes(self, texts: Mapping[str, TextColumn], rows: int) -> Array:
        """For each row and factor, the `_Factor.code` of its level."""
        codes = np.empty((len(self._factors), rows), np.int32)
        for line, factor in zip(codes, self._factors, strict=True):
            line[:] = texts[factor.text].map(factor.code)
        return codes.T

    def filled(self, numbers: Array) -> Array:
        return np.where(np.isnan(numbers), np.array(self.means), numbers)

    def matrix(self, numbers: Array, codes: Array, dtype: Any = np.float64) -> Any:
        """Rows of X. A level that was never seen, and is not pooled, sets no indicator."""
        numbers = self._numbers(numbers).astype(dtype, copy=False)
        if not self._factors:
            return numbers
        sizes = self._sizes
        codes = np.maximum(codes, 0).astype(code_dtype(sizes), order="C")
        # Codes and sparse rows are slower per value, so they pay only where most values are zero.
        mostly_zeros = 4 * (numbers.shape[1] + len(sizes)) < numbers.shape[1] + sum(sizes)
        if self._factors[-1].slope is None:
            coded = CodedMatrix(numbers, codes, sizes)
            return coded if mostly_zeros else coded.toarray()
        blocks = [sparse.csr_array(numbers)]
        for factor, size, column in zip(self._factors, sizes, codes.T, strict=True):
            rows = np.flatnonzero(column).astype(np.int32)  # or else SciPy keeps 64-bit indices
            entries = self._values(factor, numbers)[rows], (rows, column[rows] - 1)
            blocks.append(sparse.csr_array(entries, shape=(len(numbers), size)))
        matrix = sparse.hstack(blocks, format="csr")
        return matrix if mostly_zeros else matrix.toarray()

    def gap_fills(self, numbers: Array, codes: Array) -> Iterator[tuple[Array, Array]]:
        """What `matrix` lacks: missing text that has no level takes its indicators' means.

        Each pair has a value for each row and one for each feature. Add their outer product.
        """
        gaps = codes == GAP
        for at in np.flatnonzero(gaps.any(axis=0)).tolist() if self.shares else ():
            factor, size, means = self._factors[at], self._sizes[at], np.zeros(self._n_features)
            start = len(means) - sum(self._sizes[at:])
            means[start : start + size] = (self.shares or {})[factor.text][-size:]
            yield self._values(factor, self._numbers(numbers)) * gaps[:, at], means

    def count_unseen(self, codes: Array) -> dict[str, int]:
        """For each of the table's text columns that has any, the rows with a new level."""
        counts = zip(self._factors, (codes == UNSEEN).sum(axis=0).tolist(), strict=True)
        return {f.text: count for f, count in counts if count and f.text in self.texts}

    @property
    def _n_features(self) -> int:
        return len(self._number_names()) + sum(self._sizes)

    def _number_names(self) -> list[str]:
        return [*self.numeric, *(pair_name(*pair) for pair in self.pairs(texts=0))]

    def _numbers(self, numbers: Array) -> Array:
        if not (pairs := self.pairs(texts=0)):
            return numbers
        first, second = ([self.numeric.index(pair[side]) for pair in pairs] for side in (0, 1))
        return np.hstack([numbers, numbers[:, first].astype(np.float64) * numbers[:, second]])

    def _values(self, factor: _Factor, numbers: Array) -> Array:
        """What an indicator holds where it is set."""
        if factor.slope is None:
            return np.ones(len(numbers), numbers.dtype)
        return numbers[:, self.numeric.index(factor.slope)]

    @cached_property
    def _origins(self) -> dict[str, str]:
        """The derived text columns, each with the source column that it counts as."""
        parts = {part_name(c, part): c for c, parts in self.date_parts.items() for part in parts}
        return parts | {pair_name(*pair): pair_name(*pair) for pair in self.pairs(texts=2)}

    @cached_property
    def _factors(self) -> list[_Factor]:
        slopes = [(text, number) for number, text in self.pairs(texts=1) if text in self.levels]
        return [_Factor(self, *each) for each in [*zip(self.levels), *slopes]]

    @cached_property
    def _sizes(self) -> tuple[int, ...]:
        return tuple(len(factor.indicated) for factor in self._factors)


def source_columns(encoding: dict[str, Any] | None, names: Sequence[Any]) -> list[Any]:
    """For each feature, the table's column that it encodes; or its own name, without a table."""
    if (encoding or {}).get("kind") != "table":
        return list(names)
    return Encoding.from_json(encoding or {}).source_columns
