"""The dates and durations of a data frame, read as those of a file are."""

from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from dprox.arrays import Array
from dprox.data.tables.days import days_sql
from dprox.data.tables.duck import database
from dprox.errors import InputError

_FIRST_ROWS = 100


def with_days(frame: Any) -> Any:
    """A pandas, Polars or Dask frame whose dates and durations are replaced by days."""
    if hasattr(frame, "iter_columns"):
        others = [column for column in frame.iter_columns() if not column.dtype.is_numeric()]
        dates = (column for column in others if _holds_days(column.drop_nulls()[:_FIRST_ROWS]))
        return frame.with_columns([type(each)(each.name, _days(each)) for each in dates])
    others = [at for at, dtype in enumerate(frame.dtypes) if dtype.kind not in "biufc"]
    is_dask = hasattr(frame, "map_partitions")
    first = frame.iloc[:, others]
    if is_dask:  # Only text has to be computed to tell what it holds.
        is_typed = all(dtype.kind in "Mm" for dtype in first.dtypes)
        first = first._meta if is_typed else first.partitions[0].compute()
    columns = (column.dropna().iloc[:_FIRST_ROWS] for _, column in first.items())
    dates_at = [at for at, column in zip(others, columns, strict=True) if _holds_days(column)]
    if is_dask and dates_at:
        return frame.map_partitions(_replaced, dates_at, meta=_replaced(frame._meta, dates_at))
    return _replaced(frame, dates_at) if dates_at else frame


def _replaced(frame: Any, positions: list[int]) -> Any:
    frame = frame.copy(deep=False)
    for at in positions:
        frame.isetitem(at, _days(frame.iloc[:, at]))
    return frame


def _holds_days(column: Any) -> bool:
    try:
        values = _to_arrow(column)
        return pa.types.is_temporal(values.type) or not np.isnan(_parse(values)).all()
    except (pa.ArrowException, duckdb.Error):  # It holds objects of other kinds.
        return False


def _days(column: Any) -> Array:
    values = _to_arrow(column)
    days = _parse(values)
    if (stray := np.isnan(days) & np.asarray(values.is_valid())).any():
        value = values[int(stray.argmax())].as_py()
        raise InputError(f"column {column.name!r} of X holds dates, but also {value!r}")
    return days


def _to_arrow(column: Any) -> Any:
    return column.to_arrow() if hasattr(column, "to_arrow") else pa.array(column)


def _parse(values: Any) -> Array:
    with database(1).cursor() as connection:
        relation = connection.from_arrow(pa.table({"c": values}))
        days = relation.project(days_sql("c", str(relation.types[0]))).to_arrow_table()
    return np.array(days.column(0), np.float64)
