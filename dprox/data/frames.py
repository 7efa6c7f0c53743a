"""pandas, Polars and Dask data frames of numbers and dates."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from dprox.arrays import Array
from dprox.data.dense import ArraySource, content_digest
from dprox.data.foreign import COLLECT_ONCE, library
from dprox.data.layout import SMALL_BYTES, checked_shape, is_wide, tile_dtype
from dprox.data.slabs import SlabSource
from dprox.data.source import Dataset, Source
from dprox.data.vectors import open_vector
from dprox.errors import InputError

_Column: TypeAlias = Callable[[Any], Array]  # from a slice or an array of rows to their values
_NUMBERS = ("floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty")


def open_frame(frame: Any, target: str | None) -> Dataset:
    """A frame in memory. The column named `target`, if any, becomes y."""
    if library(frame) == "polars" and hasattr(frame, "collect"):
        raise InputError(
            f"X is a Polars LazyFrame: {COLLECT_ONCE}, or run `dprox convert` on its files"
        )
    frame, y = split_target(frame, target)
    matrix = _open_values(dates_as_days(frame))
    vectors = {} if y is None else {"target": open_vector(y, "target", matrix.shape[0])}
    return Dataset(matrix, vectors, column_names(frame), frame_labels=list(frame.columns))


def split_target(frame: Any, target: str | None) -> tuple[Any, Any]:
    """The other columns, and the one of this name or None."""
    if target is None:
        return frame, None
    if target not in frame.columns:
        raise InputError(f"X has no column {target!r}")
    rest = frame.drop(target) if library(frame) == "polars" else frame.drop(columns=target)
    return rest, frame[target]


def dates_as_days(frame: Any) -> Any:
    """DuckDB is loaded only for a frame that holds more than numbers."""
    is_polars = library(frame) == "polars"
    if all(kind.is_numeric() if is_polars else kind.kind in "biufc" for kind in set(frame.dtypes)):
        return frame
    from dprox.data.tables.frame_days import with_days

    return with_days(frame)


def column_names(frame: Any) -> Array | None:
    names = list(frame.columns)
    return np.array(names, object) if all(isinstance(name, str) for name in names) else None


def common_dtype(frame: Any) -> np.dtype[Any]:
    """The type of tile that holds all of its columns."""
    types = _polars_types(frame) if library(frame) == "polars" else _pandas_types(frame)
    return tile_dtype(np.result_type(*types or [np.float64]))


class FrameSource(SlabSource):
    """A frame whose columns lie apart in memory, gathered a slab at a time."""

    resident = True

    def __init__(self, frame: Any, dtype: np.dtype[Any]) -> None:
        rows, columns = frame.shape
        transposed = is_wide(frame.shape) and rows * columns * dtype.itemsize >= SMALL_BYTES
        super().__init__(frame.shape, dtype, transposed, granule=1)
        self._library = library(frame)
        if self._library == "polars":
            self._columns = [_polars_column(series) for series in frame.iter_columns()]
        else:
            self._columns = [_pandas_column(series) for _, series in frame.items()]

    def read(self, start: int, stop: int) -> Array:
        if self.transposed:
            return self._gather(self._columns[start:stop], slice(None), self.shape[0])
        return self._gather(self._columns, slice(start, stop), stop - start).T

    def take(self, lines: Array) -> Array:
        if self.transposed:
            return super().take(lines)
        return self._as_tile(self._gather(self._columns, lines, len(lines)).T)

    def describe(self) -> dict[str, Any]:
        return {"format": f"{self._library} data frame"}

    def fingerprint(self) -> str:
        return content_digest(self)

    def _gather(self, columns: list[_Column], rows: slice | Array, count: int) -> Array:
        values = np.empty((len(columns), count), self.dtype)
        for line, column in zip(values, columns, strict=True):
            line[:] = column(rows)
        return values


def _open_values(frame: Any) -> Source:
    checked_shape(frame.shape)
    dtype = common_dtype(frame)
    if library(frame) == "pandas" and _is_one_array(frame):
        return ArraySource(frame.to_numpy())
    return FrameSource(frame, dtype)


def _is_one_array(frame: Any) -> bool:
    first = frame.iloc[:1]
    values = first.to_numpy()
    return values.dtype != object and np.may_share_memory(values, first.iloc[:, 0].to_numpy())


def _pandas_types(frame: Any) -> set[np.dtype[Any]]:
    """NumPy types that hold the columns' values; floats where a value may be missing."""
    from pandas.api.types import infer_dtype

    types = set()
    for at, (name, dtype) in enumerate(frame.dtypes.items()):
        if dtype.kind in "biufc":
            types.add(dtype if isinstance(dtype, np.dtype) else np.dtype(np.float64))
        elif library(frame) == "pandas" and infer_dtype(frame.iloc[:, at]) in _NUMBERS:
            types.add(np.dtype(np.float64))
        else:
            raise _not_numbers(name, dtype)
    return types


def _polars_types(frame: Any) -> set[np.dtype[Any]]:
    import polars

    types = set()
    for column in frame.iter_columns():
        if not column.dtype.is_numeric() and column.dtype != polars.Boolean:
            raise _not_numbers(column.name, column.dtype)
        plain = not column.has_nulls() and column.dtype not in (polars.Decimal, polars.Int128)
        types.add(column[:0].to_numpy().dtype if plain else np.dtype(np.float64))
    return types


def _pandas_column(series: Any) -> _Column:
    if isinstance(series.dtype, np.dtype) and series.dtype != object:
        return series.to_numpy().__getitem__
    return lambda rows: series.array[rows].to_numpy(np.float64, na_value=np.nan)


def _polars_column(series: Any) -> _Column:
    try:
        return series.to_numpy(allow_copy=False).__getitem__
    except RuntimeError:  # nulls, bits or several chunks
        return lambda rows: series[rows].cast(float).to_numpy()


def _not_numbers(name: object, dtype: object) -> InputError:
    return InputError(
        f"column {name!r} of X holds {dtype}, not numbers: drop it, encode it (as get_dummies "
        "does), or save the table and run `dprox convert`, which encodes text"
    )
