"""What conversion and prediction need from a file with named columns."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.data.remote.files import File
from dprox.data.tables.readers.notation import Notation
from dprox.data.text import tidy
from dprox.errors import InputError
from dprox.messages import listing

PANDAS_INDEX = ("Unnamed: 0", "__index_level_0__")
BATCH_CELLS = 2**19  # small enough to stay in cache while it is checked and narrowed


def by_name(path: File, names: Sequence[str]) -> dict[str, int]:
    """The positions of the columns that have a name."""
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f"{path} has {count} columns named {name!r}.")
    return {name: position for position, name in enumerate(names) if name}


def batch_rows(columns: int) -> int:
    return min(max(BATCH_CELLS // max(columns, 1), 16), 2**16)


class NumberColumns(NamedTuple):
    """Columns to read as one matrix, with NaN where a cell is missing or not a number."""

    columns: Sequence[int]
    # Whether to look again at the cells that do not cast, which costs time. They then give the
    # number that they spell with thousands separators, or infinity if they hold other text.
    mark_text: bool = True
    in_days: Collection[int] = ()  # those of the columns that hold dates or durations
    booleans: Collection[int] = ()  # those in which true and false are 1 and 0


class CellBatch(NamedTuple):
    """Some rows: a matrix for each `NumberColumns`, and an Arrow array for each text column."""

    numbers: list[Array]
    texts: list[Any]


class Table(ABC):
    """One file. `names` maps its columns' names to their positions."""

    folder_columns: Sequence[str] = ()  # whose value is in the file's path
    index_columns: Sequence[str] = ()  # row labels, which are features only on request
    known_numeric: Collection[int] = ()  # columns whose metadata shows that they hold numbers
    known_days: Collection[int] = ()  # columns whose type is a date, a time or a duration
    has_text = True  # whether a cell can hold text at all
    threads = 1  # that a scan uses
    first_row = 0  # above 0 if only a range of the file's rows is read
    notation = Notation()

    def __init__(self, path: File, names: dict[str, int]) -> None:
        self.path, self.names = path, names
        self._by_folded_name = defaultdict(list)
        for name in names:
            self._by_folded_name[name.casefold()].append(name)

    @abstractmethod
    def scan(
        self, numbers: Sequence[NumberColumns], texts: Sequence[int], start: int = 0
    ) -> Iterator[CellBatch]:
        """The rows from `start` on, in order, a batch at a time."""

    def scan_verified(
        self, numbers: Sequence[NumberColumns], texts: Sequence[int], start: int = 0
    ) -> Iterator[CellBatch]:
        """A scan that also looks for damage outside these columns."""
        return self.scan(numbers, texts, start)

    @abstractmethod
    def cell(self, row: int, column: int) -> str:
        """What the file holds there, for a message."""

    def categories(self) -> list[str]:
        """The columns whose type says that they are categorical."""
        return []

    def strings(self, names: Sequence[str]) -> list[str]:
        """Those of these columns whose type is text. The cells of a text file have no type."""
        return []

    def exact_type(self, name: str) -> np.dtype[Any] | None:
        """The type that a target keeps, if it is a frame's column of integers or booleans."""
        return None

    def find(self, name: str) -> str | None:
        """This table's spelling of a name. Case matters only where it tells two columns apart."""
        name = tidy(name)
        similar = self._by_folded_name.get(name.casefold(), [])
        return similar[0] if len(similar) == 1 else name if name in similar else None

    def spelling(self, name: str) -> str:
        found = name if name in self.names else self.find(name)
        if found is None:
            raise InputError(
                f"{self.path} has no column {name!r}. It has {listing([*self.names])}."
            )
        return found

    def positions(self, names: Sequence[str]) -> list[int]:
        found: dict[int, str] = {}
        for name in names:
            other = found.setdefault(self.names[self.spelling(name)], name)
            if other != name:
                raise InputError(f"{self.path} has only one of the columns {other!r} and {name!r}.")
        return list(found)

    def place(self, row: int, name: str) -> str:
        return f"{self.path}, data row {row + 1}, column {name!r}"
