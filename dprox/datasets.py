"""The public way to open data with the roles of its columns."""

from collections.abc import Mapping
from typing import Unpack

from dprox.data import opening
from dprox.data.roles import with_event
from dprox.data.source import Dataset
from dprox.data.tables.options import TableOptions
from dprox.data.views.assembling import ViewOptions
from dprox.docstrings import documented
from dprox.engine.execution.memory import budget
from dprox.hints import Data, PerRow, Size, TableKeywords


@documented
def open_dataset(
    sources: Data,
    *,
    target: PerRow | int | None = None,
    event: str | None = None,
    weight: PerRow | None = None,
    offset: PerRow | None = None,
    folds: PerRow | None = None,
    groups: PerRow | None = None,
    covariates: PerRow | Mapping[str, PerRow] | None = None,
    keep: PerRow | None = None,
    extract: PerRow | None = None,
    maf: float | None = None,
    join: str | None = None,
    log_normalize: bool = False,
    memory: Size | None = None,
    **options: Unpack[TableKeywords],
) -> Dataset:
    """Data with the roles of its columns, for any number of calls of `fit`, `path` and `predict`.

    The options from `covariates` to `log_normalize` are for data that is read in place.

    Parameters
    ----------
    sources : array, frame, path, URL or list
        Anything that `fit` takes as X, a list of such things, or a pattern for their files.
    target, weight, offset, folds, groups : str or array-like, optional
        A column's name, "FILE:COLUMN" of a table of samples, or a value for each stored row.
    event : str, optional
        The column that says whether the target, a time, ended in an event.
    covariates : str, frame, dict or array, optional
        Columns that are not penalised, as in "FILE:COLUMN,COLUMN". Samples that lack one are left
        out; the dataset's `sample_ids` are those that stay.
    keep : path, str or array-like, optional
        The samples to use: a file or list of identifiers, "FILE:COLUMN=VALUE", a mask, or row
        numbers.
    extract : path or array-like, optional
        The features to use: a file or list of names, a mask, or column numbers.
    maf : float, optional
        Leave out the variants whose minor allele is rarer than this among the kept samples.
    join : {"rows", "columns"}, optional
        By default several sources are joined by columns if they are genotypes or share no column's
        name.
    log_normalize : bool, default False
        Scale each cell's counts to 10,000 and take log(1 + x), as predictions will.
    memory : int or str, optional
        The budget. A table that would take over a quarter of it goes to a temporary store.
    **options
        How the columns of a table or frame become features; see below.

    Other Parameters
    ----------------
    $table_options
    $missing_rule

    Returns
    -------
    Dataset
        Pass it in place of X and y. It has `feature_names`, and `sample_ids` if the rows have any.

    Examples
    --------
    $diabetes
    >>> data = dprox.open_dataset(X, target=y, keep=range(300), extract=[2, 3, 8])
    >>> dprox.Lasso(0.1).fit(data).coef_.shape
    (3,)
    """
    return opening.open_dataset(
        sources,
        target=with_event(target, event),
        sample_weight=weight,
        offset=offset,
        folds=folds,
        groups=groups,
        options=TableOptions.of(**options),
        view=ViewOptions(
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
