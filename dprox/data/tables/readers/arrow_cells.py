"""The cells of an Arrow array, read as those of a file are."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from dprox.arrays import Array
from dprox.data.tables.readers.days import PER_SECOND

_FEW_ROWS = 16  # listing them costs less than a call of Arrow's that finds the distinct ones


def is_text(kind: pa.DataType) -> bool:
    tests = (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view)
    return any(test(kind) for test in tests)


def distinct(column: pa.Array) -> tuple[list[Any], Array]:
    """Values, of which a null is None, and each row's position among them."""
    if len(column) <= _FEW_ROWS and column.type != pa.float32():
        return column.to_pylist(), np.arange(len(column))
    is_coded = pa.types.is_dictionary(column.type)
    used = (column.indices if is_coded else column).dictionary_encode(null_encoding="encode")
    values = column.dictionary.take(used.dictionary) if is_coded else used.dictionary
    if values.type == pa.float32():  # by its own shortest digits, not by those of a float64
        values = values.cast(pa.string()).cast(pa.float64())
    if is_text(values.type):
        return values.to_numpy(zero_copy_only=False).tolist(), used.indices.to_numpy()
    return values.to_pylist(), used.indices.to_numpy()


def as_numbers(column: pa.Array, in_days: bool, boolean: bool) -> Array:
    """NaN where a cell is missing, and infinity where it holds something else than is asked for."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return as_numbers(column.dictionary_decode(), in_days, boolean)
    if is_text(kind):
        return _parse(column, in_days, boolean)
    if in_days and pa.types.is_temporal(kind):
        return _days(column)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if not in_days and (is_number or (boolean and pa.types.is_boolean(kind))):
        return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)
    if not in_days and pa.types.is_decimal(kind):  # through its digits, to the nearest float64
        return _parse(column.cast(pa.string()), False, False)
    return np.where(np.asarray(column.is_null(nan_is_null=True)), np.nan, np.inf)


def _days(column: pa.Array) -> Array:
    """With the roundings of `days_sql`, so that a frame gives the same numbers as its file."""
    counts = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    counts = (counts.fill_null(0) if column.null_count else counts).to_numpy()
    unit = getattr(column.type, "unit", "ms")
    if unit == "ns" and not pa.types.is_duration(column.type):
        counts, unit = counts // 1000, "us"
    days = counts / 1.0 if pa.types.is_date32(column.type) else counts / PER_SECOND[unit] / 86400
    return np.where(np.asarray(column.is_valid()), days, np.nan) if column.null_count else days


def _parse(cells: pa.Array, in_days: bool, boolean: bool) -> Array:
    # Arrow takes only the plainest spellings, but in microseconds: a query takes milliseconds.
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")) if in_days else (pa.float64(),):
        with suppress(pa.ArrowInvalid):
            return as_numbers(cells.cast(kind), in_days, False)
    from dprox.data.tables.readers.duck import parse_cells

    used = cells.dictionary_encode(null_encoding="encode")
    return np.asarray(parse_cells(used.dictionary, in_days, boolean)[used.indices.to_numpy()])
