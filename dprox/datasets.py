"""The public way to open data with the roles of its columns."""

from typing import Any

from dprox.data import opening
from dprox.data.roles import with_event
from dprox.data.source import Dataset
from dprox.data.tables.options import Options
from dprox.data.views import View
from dprox.engine.execution.memory import budget


def open_dataset(
    sources: Any,
    *,
    target: Any = None,
    event: str | None = None,
    weight: Any = None,
    offset: Any = None,
    folds: Any = None,
    groups: Any = None,
    covariates: Any = None,
    keep: Any = None,
    extract: Any = None,
    maf: float | None = None,
    join: str | None = None,
    log_normalize: bool = False,
    memory: int | str | None = None,
    **options: Any,
) -> Dataset:
    """Data with the roles of its columns, for any number of calls of `fit`, `path` and `predict`.

    Parameters
    ----------
    sources : anything that `fit` takes as X, a list of such things, or a pattern for their files.
    target, weight, offset, folds, groups : a column's name, "FILE:COLUMN" of a table of samples,
        or a value for each stored row.
    event : the column that says whether the target, a time, ended in an event.
    options : as in `convert`, for tables and frames.
    memory : the budget. A table that would take over a quarter of it goes to a temporary store.

    For data that is read in place
    ------------------------------
    covariates : columns that are not penalised: "FILE:COLUMN,COLUMN", a frame, a dict or an array.
        Samples that lack one are left out; the dataset's `sample_ids` are those that stay.
    keep : the samples to use: a file or list of identifiers, "FILE:COLUMN=VALUE", a mask, or
        row numbers.
    extract : the features to use: a file or list of names, a mask, or column numbers.
    maf : leave out the variants whose minor allele is rarer than this among the kept samples.
    join : "rows" or "columns". By default several sources are joined by columns if they are
        genotypes or share no column's name.
    log_normalize : scale each cell's counts to 10,000 and take log(1 + x), as predictions will.
    """
    return opening.open_dataset(
        sources,
        target=with_event(target, event),
        sample_weight=weight,
        offset=offset,
        folds=folds,
        groups=groups,
        options=Options.of(**options),
        view=View(
            covariates=covariates,
            keep=keep,
            extract=extract,
            maf=maf,
            join=join,
            log_normalize=bool(log_normalize),
        ),
        memory=budget(memory),
        read_apart=folds is not None or groups is not None,
    )
