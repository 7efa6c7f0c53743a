"""The public ways to open raw tables: as a store that lasts, or as a dataset for this process."""

from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from dprox.data.roles import Roles, Targets, is_names
from dprox.data.source import Dataset
from dprox.data.tables.options import Options
from dprox.engine.execution.memory import budget
from dprox.errors import InputError


def open_dataset(
    sources: Any,
    *,
    target: Any = None,
    event: str | None = None,
    weight: Any = None,
    offset: Any = None,
    folds: Any = None,
    groups: Any = None,
    memory: int | str | None = None,
    **options: Any,
) -> Dataset:
    """Data with the roles of its columns, for any number of calls of `fit` and `path`.

    Parameters
    ----------
    sources : anything that `fit` takes as X, or a list of tables.
    target, weight, offset, folds, groups : a column's name as in `convert`, or a value per row.
    event, options : as in `convert`, for tables and frames.
    memory : the budget. A table that would take over a quarter of it goes to a temporary store.
    """
    from dprox.data import opening  # It loads Numba, which `convert` does not need.

    return opening.open_dataset(
        sources,
        target=_with_event(target, event),
        sample_weight=weight,
        offset=offset,
        folds=folds,
        groups=groups,
        options=Options.of(**options),
        memory=budget(memory),
        read_apart=folds is not None or groups is not None,
    )


def convert(
    sources: Any,
    store: str | PathLike[str],
    target: Any = None,
    *,
    event: str | None = None,
    weight: str | None = None,
    offset: str | None = None,
    folds: str | None = None,
    groups: str | None = None,
    memory: int | str | None = None,
    **options: Any,
) -> Path:
    """Stream frames, or CSV, TSV, Parquet, LIBSVM or .npy files into a new store.

    Parameters
    ----------
    sources : frames, files, folders or glob patterns. Their columns are matched by name.
    store : the directory to create, which is returned.
    target, weight, offset : column names. For a .npy matrix, a column's number or another .npy
        file. LIBSVM files hold their own target.
    event : the column that says whether the target, a time, ended in an event.
    folds : the column of fold labels. Rows labelled "train" or -1 are never validated on. Of
        booleans the true ones are held out, unless the column has a name such as "is_train".
    groups : the column whose labels each stay within one fold.
    memory : the budget for reading, as in "2GB". By default, half of what is free.

    Options
    -------
    columns, drop : the features, if not all other columns are; and columns to leave out.
    categorical : columns to one-hot encode whatever they hold. Text columns are, unasked;
        dates otherwise become days since 1970.
    min_count : pool the levels that have fewer rows.
    date_parts : date columns whose month, weekday and hour are features too.
    interact : pairs of features, as "a:b", whose products are features too.
    missing : "refuse", "drop" those rows, or fill features with their "mean".
    float32 : round X to float32. Otherwise it takes the narrowest type that is exact.
    """
    from dprox.data.store_writing import refuse_existing, write_store
    from dprox.data.tables.converting import encode_all, open_schema
    from dprox.data.tables.opening import open_sources

    chosen, allowed = Options.of(**options), budget(memory)
    refuse_existing(Path(store))
    given = {"target": target, "weight": weight, "offset": offset, "folds": folds, "groups": groups}
    named = {role: _name(role, value) for role, value in given.items() if value is not None}
    roles = Roles.of(named | {"target": _with_event(named.get("target"), event)})
    schema = open_schema(open_sources(sources, {}, allowed)[0], roles, chosen, allowed, True)
    return encode_all(schema, partial(write_store, store))


def _name(role: str, value: Any) -> Any:
    if role == "target" and is_names(value):
        return value
    if hasattr(value, "__len__") and not isinstance(value, str):
        raise InputError(f"convert takes the name of a column as {role}, not its values.")
    return str(value)


def _with_event(target: Any, event: str | None) -> Any:
    if event is None:
        return str(target) if isinstance(target, int | PathLike) else target
    if not isinstance(target, str) or not isinstance(event, str):
        raise InputError("--event names a column, and --target must name that of the times.")
    return Targets([target, event])
