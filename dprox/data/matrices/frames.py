"""pandas, Polars and Dask data frames of numbers, which are read in place."""

from collections.abc import Callable
from types import NoneType
from typing import Any, TypeAlias

import numpy as np

from dprox.arrays import Array
from dprox.data.foreign import is_dask, library
from dprox.data.layout import SMALL_BYTES, checked_shape, is_wide, tile_dtype
from dprox.data.matrices.dense import ArraySource, content_digest
from dprox.data.matrices.slabs import SlabSource
from dprox.data.roles import Roles
from dprox.data.source import Dataset, Source
from dprox.data.tables.options import TableOptions
from dprox.data.text import find_name
from dprox.data.vectors import dask_numbers, stack_columns
from dprox.errors import InputError

_Column: TypeAlias = Callable[[Any], Array]  # from a slice or an array of rows to their values
_NUMBERS = ("floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty")


def open_frame(frame: Any) -> Dataset:
    """A frame in memory for which `holds_numbers` is true."""
    return Dataset(_open_values(frame), {}, column_names(frame), frame_labels=list(frame.columns))


def holds_numbers(frame: Any) -> bool:
    """Whether every column holds numbers or booleans, so that it can be read in place."""
    if library(frame) == "polars":
        kinds = set(frame.dtypes)
        return all(kind.is_numeric() or kind.to_python() in (bool, NoneType) for kind in kinds)
    from pandas.api.types import infer_dtype

    others = (at for at, kind in enumerate(frame.dtypes.tolist()) if kind.kind not in "biufc")
    return all(not is_dask(frame) and infer_dtype(frame.iloc[:, at]) in _NUMBERS for at in others)


def label_of(frame: Any, name: str) -> Any:
    """The label of a column, found as in a file: case matters only where it tells two apart."""
    if (label := name if name in frame.columns else find_name(name, frame.columns)) is None:
        raise InputError(f"X has no column {name!r}.")
    return label


def role_values(frame: Any, roles: Roles) -> dict[str, Any]:
    """The columns with these roles, as the frame's library holds them."""
    return {
        role: frame[label_of(frame, name)] if isinstance(name, str) else _numbers(frame, name)
        for role, name in roles.by_role.items()
    }


def _numbers(frame: Any, names: list[str]) -> Any:
    """Several targets as one frame of numbers, though one may hold booleans or durations."""
    labels = [label_of(frame, name) for name in names]
    if is_dask(frame):
        return dask_numbers(frame[labels], "target")
    return stack_columns((frame[label] for label in labels), "target")


def feature_columns(frame: Any, roles: Roles, options: TableOptions) -> Any:
    """The frame without the columns that have a role, or that the options leave out."""
    dropped = {label_of(frame, name) for name in options.drop}
    if options.columns:
        chosen = dict.fromkeys(label_of(frame, name) for name in options.columns)
        if leaked := [name for name in roles.targets if label_of(frame, name) in chosen]:
            raise InputError(f"The target {leaked[0]!r} cannot be a feature too.")
        return frame[[label for label in chosen if label not in dropped]]
    if not (dropped := dropped | {label_of(frame, name) for name in roles.role_columns}):
        return frame
    return frame.drop(dropped) if library(frame) == "polars" else frame.drop(columns=list(dropped))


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
    kinds = set(frame.dtypes)
    is_plain = [isinstance(kind, np.dtype) and kind.kind in "biufc" for kind in kinds]
    return {k if plain else np.dtype(np.float64) for k, plain in zip(kinds, is_plain, strict=True)}


def _polars_types(frame: Any) -> set[np.dtype[Any]]:
    import polars

    types = set()
    for column in frame.iter_columns():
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
