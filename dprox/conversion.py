"""The public way to turn raw tables into a store."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from dprox.data.roles import Roles, is_names, with_event
from dprox.data.tables.options import TableOptions
from dprox.docstrings import documented
from dprox.engine.execution.memory import budget
from dprox.errors import InputError
from dprox.hints import Location, Shaped, Size, TableKeywords


@documented
def convert(
    sources: Location | Shaped | Sequence[Location | Shaped],
    store: Location,
    target: Location | Sequence[str] | int | None = None,
    *,
    event: str | None = None,
    weight: str | None = None,
    offset: str | None = None,
    folds: str | None = None,
    groups: str | None = None,
    memory: Size | None = None,
    **options: Unpack[TableKeywords],
) -> Path | str:
    """Stream frames, or CSV, TSV, Parquet, LIBSVM or .npy files into a new store.

    While a Dask client is active, several files, or one large Parquet file, are converted on its
    workers.

    Parameters
    ----------
    sources : frame, path, URL or list
        Frames, files, folders or glob patterns. Their columns are matched by name.
    store : path or URL
        The store to create. Nothing may exist there.
    target : str or list of str, optional
        The column to predict, or several. For a .npy matrix, a column's number or another .npy
        file. LIBSVM files hold their own target.
    event : str, optional
        The column that says whether the target, a time, ended in an event.
    weight, offset : str, optional
        The columns of the rows' weights and offsets.
    folds : str, optional
        The column of fold labels. Rows labelled "train" or -1 are never validated on. Of
        booleans the true ones are held out, unless the column has a name such as "is_train".
    groups : str, optional
        The column whose labels each stay within one fold.
    memory : int or str, optional
        The budget for reading, as in "2GB". By default, half of what is free.
    **options
        How columns become features; see below.

    Other Parameters
    ----------------
    $table_options
    $missing_rule

    Returns
    -------
    Path or str
        The store's folder, or its URL. Pass it to `fit` in place of X and y.

    Examples
    --------
    >>> from pathlib import Path
    >>> import dprox
    >>> _ = Path("flats.csv").write_text("rooms,area,price\\n1,30,90\\n2,55,160\\n3,70,200\\n")
    >>> print(dprox.convert("flats.csv", "flats.zarr", target="price"))
    flats.zarr
    """
    from dprox.data.store.destinations import destination_at
    from dprox.data.tables.converting.in_process import open_schema
    from dprox.data.tables.converting.on_workers import convert_to_store
    from dprox.data.tables.readers.opening import open_sources

    chosen, allowed = TableOptions.of(**options), budget(memory)
    destination_at(store).refuse_existing()
    given = {"target": target, "weight": weight, "offset": offset, "folds": folds, "groups": groups}
    named = {role: _name(role, value) for role, value in given.items() if value is not None}
    roles = Roles.of(named | {"target": with_event(named.get("target"), event)})
    schema = open_schema(open_sources(sources, {}, allowed)[0], roles, chosen, allowed, True)
    return convert_to_store(schema, store)


def _name(role: str, value: Any) -> Any:
    if role == "target" and is_names(value):
        return value
    if hasattr(value, "__len__") and not isinstance(value, str):
        raise InputError(f"convert takes the name of a column as {role}, not its values.")
    return str(value)
