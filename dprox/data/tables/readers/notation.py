"""How a file spells its numbers."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dprox.arrays import Array

PLAIN_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")

# These are written for a decimal point. With decimal commas, the two marks are swapped first.
_DECIMAL = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_SEPARATORS = ", '\u00a0\u202f\u2019"  # between thousands
_GROUPS = "|".join(rf"({separator}\d{{3}})+" for separator in _SEPARATORS)
_GROUPED = re.compile(rf"[-+]?[1-9]\d{{0,2}}({_GROUPS})(\.\d*)?")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SWAP = str.maketrans(",.", ".,")


class Notation(NamedTuple):
    decimal_comma: bool = False
    grouped: bool = False  # whether the file is known to separate thousands, so that 1,234 is 1234

    @classmethod
    def of(cls, cells: list[str], expects_comma: bool) -> "Notation":
        """Cells such as 1,234 and 1.234 could be either, so they do not count.

        `expects_comma` says that other files of the same data have decimal commas.
        """
        if not expects_comma and not any("," in cell for cell in cells):
            return cls()
        points = [cell for cell in cells if not is_ambiguous(cell)]
        commas = [cell.translate(_SWAP) for cell in points]
        decimal_comma = _evidence(commas) > _evidence(points) or (
            expects_comma and not _evidence(points)
        )
        swapped = commas if decimal_comma else points
        return cls(decimal_comma, any("," in cell and _GROUPED.fullmatch(cell) for cell in swapped))

    def cast_sql(self, text: str) -> str:
        # Swapping the two marks makes a point among decimal commas an error, not a guess.
        digits = f"translate({text}, ',.', '.,')" if self.decimal_comma else text
        return f"try_cast({digits} AS DOUBLE)"

    def ungroup(self, cells: pa.Array) -> Array:
        """The values of cells such as 1,254.62, and infinity for the others."""
        cells, values = pc.utf8_trim_whitespace(cells), np.full(len(cells), np.inf)
        if self.decimal_comma:
            for old, new in (",\0", ".,", "\0."):
                cells = pc.replace_substring(cells, old, new)
        grouped = _matching(cells, _GROUPED)
        if not self.grouped:
            grouped &= ~_matching(cells, _EITHER)
        digits = pc.replace_substring_regex(cells.filter(grouped), f"[{_SEPARATORS}]", "")
        values[grouped] = digits.cast(pa.float64())
        return values


def is_ambiguous(cell: str) -> bool:
    return bool(_EITHER.fullmatch(cell))


def _evidence(cells: list[str]) -> int:
    return sum(bool(_DECIMAL.fullmatch(cell) or _GROUPED.fullmatch(cell)) for cell in cells)


def _matching(cells: pa.Array, pattern: re.Pattern[str]) -> Array:
    return np.array(pc.match_substring_regex(cells, f"^{pattern.pattern}$"), bool)
