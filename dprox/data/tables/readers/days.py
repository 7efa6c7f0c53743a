"""Dates, timestamps and durations as one number: days, counted from 1970-01-01 in UTC."""

import pyarrow as pa
import pyarrow.compute as pc

_DATE = r"\d{4}(-\d\d-\d\d|/\d\d?/\d\d?)"
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
_ZONE = r"Z| UTC| ?[-+]\d\d(:?\d\d)?"
# As pandas and Python write a duration, or a time of day.
_DURATION = rf"-?\d+ days?(,? \+?{_CLOCK})?|\d+:\d\d:\d\d(\.\d+)?"
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def is_temporal(sql_type: str) -> bool:
    return sql_type.startswith(("DATE", "TIME", "INTERVAL")) and not sql_type.endswith("]")


def count_days(cells: pa.Array) -> int:
    """How many of these cells are dates or durations, or text of their form."""
    if pa.types.is_temporal(cells.type):
        return int(len(cells) - cells.null_count)
    pattern = f"^ *({_DATE}([T ]{_CLOCK}({_ZONE})?)?|{_DURATION}) *$"
    return int(pc.match_substring_regex(cells.cast(pa.large_string()), pattern).true_count)


def days_sql(column: str, sql_type: str, arrow_type: pa.DataType | None = None) -> str:
    """DuckDB's expression for a column in days, which is NULL for any other kind of value.

    DuckDB reads a duration in Parquet as a bare integer; its unit is in the `arrow_type`.
    """
    if sql_type == "BIGINT" and arrow_type is not None and pa.types.is_duration(arrow_type):
        return f"{column}::DOUBLE / {PER_SECOND[arrow_type.unit]} / 86400"
    if is_temporal(sql_type):
        return f"epoch({column}) / 86400"
    # The casts alone would also take 1-2-3, and read a time without a zone in the machine's zone.
    text = f"trim({column}::VARCHAR)"
    return f"""CASE
        WHEN regexp_full_match({text}, '{_DATE}([T ]{_CLOCK})?')
            THEN epoch(try_cast({text} AS TIMESTAMP))
        WHEN regexp_full_match({text}, '{_DATE}[T ]{_CLOCK}({_ZONE})')
            THEN epoch(try_cast(regexp_replace({text}, ' ([-+])', '\\1') AS TIMESTAMPTZ))
        WHEN regexp_full_match({text}, '{_DURATION}')
            THEN epoch(try_cast(translate({text}, '+,', '') AS INTERVAL))
    END / 86400"""
