"""Data frames as tables: pandas, Polars (eager or lazy) and Dask."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dprox.arrays import Array
from dprox.data.tables.readers.arrow_cells import as_numbers, is_text
from dprox.data.tables.readers.base import (
    PANDAS_INDEX,
    CellBatch,
    NumberColumns,
    Table,
    batch_rows,
    by_name,
)
from dprox.data.text import tidy
from dprox.errors import InputError

_TITLE = Path("X")  # stands for a file's path in messages


class FrameTable(Table):
    """Its columns come as Arrow arrays, or as NumPy's if they hold plain numbers."""

    def __init__(self, labels: Iterable[Any]) -> None:
        self.labels = list(labels)
        super().__init__(_TITLE, by_name(_TITLE, [tidy(str(label)) for label in self.labels]))
        self.index_columns = [name for name in self.names if name.startswith(PANDAS_INDEX)]

    @abstractmethod
    def _batches(self, columns: list[int], size: int) -> Iterator[list[Any]]:
        """These columns, in runs of one to `size` rows."""

    def scan(
        self, numbers: Sequence[NumberColumns], texts: Sequence[int], start: int = 0
    ) -> Iterator[CellBatch]:
        wanted = list({*texts, *(column for group in numbers for column in group.columns)})
        for arrays in self._batches(wanted, batch_rows(len(wanted))):
            skipped, start = min(start, len(arrays[0])), max(start - len(arrays[0]), 0)
            if rows := len(arrays[0]) - skipped:
                arrays = [array[skipped:] for array in arrays] if skipped else arrays
                batch = dict(zip(wanted, arrays, strict=True))
                matrices = [_matrix(batch, group, rows) for group in numbers]
                yield CellBatch(matrices, [self._cells(batch[column], column) for column in texts])

    def cell(self, row: int, column: int) -> str:
        value = next(self.scan([], [column], row)).texts[0][0].as_py()
        return "" if value is None else str(value)

    def strings(self, names: Sequence[str]) -> list[str]:
        first = next(self.scan([], self.positions(names))).texts if names else []
        return [name for name, cells in zip(names, first, strict=True) if is_text(cells.type)]

    def _cells(self, values: Any, column: int) -> pa.Array:
        if isinstance(values, np.ndarray):
            return pa.array(values, from_pandas=True)
        if pa.types.is_nested(values.type):
            raise _unusable(self.labels[column], values.type)
        return values


def _matrix(batch: dict[int, Any], group: NumberColumns, rows: int) -> Array:
    matrix = np.empty((len(group.columns), rows))
    for line, column in zip(matrix, group.columns, strict=True):
        values, in_days = batch[column], column in group.in_days
        if isinstance(values, np.ndarray) and not in_days:
            line[:] = values
        else:
            cells = pa.array(values) if isinstance(values, np.ndarray) else values
            line[:] = as_numbers(cells, in_days, column in group.booleans)
    return matrix.T


def _unusable(label: Any, kind: Any) -> InputError:
    return InputError(f"X: column {label!r} holds {kind}, not numbers, dates or text; --drop it.")


class PandasTable(FrameTable):
    """`parts` gives the rows, as frames like `frame`. By default that frame itself is all."""

    def __init__(self, frame: Any, parts: Callable[[], Iterable[Any]] | None = None) -> None:
        super().__init__(frame.columns.tolist())
        self._frame, self._parts = frame, parts or (lambda: [frame])

    def categories(self) -> list[str]:
        kinds = self._frame.dtypes.tolist()
        return [name for name, at in self.names.items() if kinds[at].name == "category"]

    def exact_type(self, name: str) -> np.dtype[Any] | None:
        from pandas.api.types import infer_dtype

        column = self._frame.iloc[:, self.names[name]]
        held = infer_dtype(column.cat.categories if column.dtype.name == "category" else column)
        return {"boolean": np.dtype(bool), "integer": np.dtype(int)}.get(held)

    def _batches(self, columns: list[int], size: int) -> Iterator[list[Any]]:
        for part in self._parts():
            readers = [_pandas_reader(part[self.labels[column]]) for column in columns]
            for start in range(0, len(part), size):
                yield [read(slice(start, start + size)) for read in readers]


def _pandas_reader(series: Any) -> Callable[[slice], Any]:
    kind = series.dtype
    values = series.values if isinstance(kind, np.dtype) else series.array
    if kind.kind == "c":
        raise _unusable(series.name, kind)
    if isinstance(kind, np.dtype) and kind.kind in "iuf":
        return values.__getitem__  # type: ignore[no-any-return]
    if kind.name.startswith("Sparse"):
        return lambda rows: _to_arrow(np.asarray(values[rows]))
    if kind.name != "category":
        if len(values) == 1:
            return lambda _: _to_arrow(values)
        return lambda rows: _to_arrow(values[rows])
    codes, levels = values.codes, kind.categories.values
    if len(codes) < len(levels) and (codes >= 0).all():  # Converting them all would cost more.
        return _to_arrow(levels.take(codes)).__getitem__  # type: ignore[no-any-return]
    dictionary = _to_arrow(levels)
    return lambda rows: pa.DictionaryArray.from_arrays(
        pa.array(codes[rows], mask=codes[rows] < 0), dictionary, safe=False
    )


def _to_arrow(values: Any) -> pa.Array:
    """Objects of mixed or unknown kinds, such as intervals, become the text that a file holds."""
    try:
        array = pa.array(values, from_pandas=True)
        if not isinstance(array.type, pa.BaseExtensionType):
            return _whole(array)
    except (pa.ArrowException, OverflowError):
        pass
    import pandas

    return pa.array(list(map(str, values)), pa.string(), mask=np.asarray(pandas.isna(values)))


def _whole(array: Any) -> pa.Array:
    if isinstance(array, pa.ChunkedArray):
        return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array


class PolarsTable(FrameTable):
    """A lazy frame is run again, as a stream, for each scan."""

    def __init__(self, frame: Any) -> None:
        self._frame, self._is_lazy = frame, hasattr(frame, "collect")
        super().__init__(frame.collect_schema().names() if self._is_lazy else frame.columns)

    def categories(self) -> list[str]:
        kinds = self._frame.collect_schema().dtypes()
        return [name for name, at in self.names.items() if _is_category(kinds[at])]

    def exact_type(self, name: str) -> np.dtype[Any] | None:
        kind = self._frame.collect_schema().dtypes()[self.names[name]]
        return {bool: np.dtype(bool), int: np.dtype(int)}.get(kind.to_python())

    def _batches(self, columns: list[int], size: int) -> Iterator[list[Any]]:
        labels, parts = [self.labels[column] for column in columns], [self._frame]
        if self._is_lazy:
            import polars

            parts = self._frame.select(polars.nth(columns)).collect_batches(chunk_size=size)
        for part in parts:
            for start in range(0, len(part), size):
                rows = part.slice(start, size)
                yield [_polars_values(rows.get_column(label)) for label in labels]


def _is_category(kind: Any) -> bool:
    return type(kind).__name__ in ("Categorical", "Enum")


def _polars_values(series: Any) -> pa.Array:
    kind = series.dtype
    if kind.is_object():
        raise _unusable(series.name, "Python objects")
    # Arrow has no 128-bit integers, and a dictionary would bring every level with every batch.
    as_text = _is_category(kind) or type(kind).__name__.endswith("Int128")
    return _whole((series.cast(str) if as_text else series).to_arrow())
