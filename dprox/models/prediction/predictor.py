"""A fitted model applied to new data: for `predict`, `score` and `dprox predict` alike."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.foreign import is_table, library
from dprox.data.genotypes.scoring import has_genotypes, in_first_coding
from dprox.data.opening import open_features
from dprox.data.roles import Roles
from dprox.data.source import Dataset
from dprox.engine.execution.memory import budget
from dprox.engine.reductions.rows import check_labels, read_weight
from dprox.errors import InputError
from dprox.models.fitted import Fitted, by_column, is_from_first_release
from dprox.models.inputs import (
    NO_TARGET,
    adding_hint,
    open_labelled,
    open_with_trait,
)
from dprox.models.prediction.cells import normalized_as_fitted, on_genes_of
from dprox.models.prediction.cohorts import Aligned, covariates_as_offset, on_columns, on_variants
from dprox.models.prediction.columns import align, check_column_count
from dprox.models.prediction.margins import MarginBatch, dataset_margins, only_offset
from dprox.models.prediction.new_data import NewData, require_same_pools
from dprox.models.prediction.outputs import Outputs

_GAPS_HINT = "In Python, pass missing='drop' or 'mean'."


class Predictor:
    """A fitted model in the engine's shapes: `coef` is columns x width, `intercept` a vector."""

    def __init__(self, model: Fitted, memory: int | str | None = None) -> None:
        self.coef, self.intercept = by_column(model)
        self.outputs = Outputs(model.loss_, getattr(model, "classes_", None), model.coef_.ndim == 1)
        self._model, self._memory = model, memory
        self._title = "the model" if type(model) is Fitted else type(model).__name__
        self._names: Array | None = getattr(model, "feature_names_in_", None)
        self._recorded = model.encoding_ or {}  # of the training data: its table, roles or trait

    def apply(
        self, output: Callable[[Outputs, Array], Array], X: Any, offset: Any, missing: Any = None
    ) -> Any:
        """One of the `Outputs` for every row. Lazy for a Dask array."""
        data, finish = (
            NewData(self._model, X, {"offset": offset}, missing),
            partial(output, self.outputs),
        )
        if data.needs_encoding():
            with adding_hint("with --missing drop", _GAPS_HINT):
                return _for_all_rows(finish, self.on_tables(data.X, *data.roles(), data.rule))
        X, values = data.in_place()
        offset = values.get("offset")
        is_dask_array = library(X) == "dask" and hasattr(type(X), "chunks") and X.ndim == 2
        if is_dask_array and not hasattr(self._model, "normalized_over_"):
            from dprox.models.prediction.lazy import predict_lazily

            self._require_offset(offset)
            check_column_count(X.shape[1], len(self.coef), self._title)
            return predict_lazily(X, self.coef, self.intercept, offset, finish)
        dataset = open_features(X, offset, budget(self._memory))
        with adding_hint("X contains NaN", _GAPS_HINT if is_table(data.X) else None):
            aligned = self.aligned(replace(dataset, vectors=only_offset(dataset)), missing)
            return _for_all_rows(finish, self.in_place(aligned))

    def labelled(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, missing: Any = None
    ) -> Iterator[MarginBatch]:
        """Margins with targets. Without `y`, a table's target and weights are those of the fit."""
        given = {"target": y, "weight": sample_weight, "offset": offset}
        data = NewData(self._model, X, given, missing)
        if data.needs_encoding():
            asked, sought, values = data.roles()
            if not (asked.targets or "target" in values or "first_index" in self._recorded):
                raise InputError(NO_TARGET)
            batches = self.on_tables(data.X, asked, sought, values, data.rule)
            return _require_targets(batches) if data.rule == "refuse" else batches
        X, values = data.in_place()
        y, weight, offset = map(values.get, given)
        if y is None:
            X = open_with_trait(X, self._recorded) or X
        classifies = self.outputs.loss.classifies
        dataset = open_labelled(X, y, weight, offset, classifies, self._memory, read_apart=True)
        return _require_targets(self.in_place(self.aligned(dataset, missing)))

    def on_tables(
        self,
        X: Any,
        asked: Roles,
        sought: Roles,
        values: dict[str, Any],
        missing: str | None,
        copy: Sequence[str] = (),
    ) -> Iterator[MarginBatch]:
        """The margins of tables that need encoding; see `TableMargins` for the arguments."""
        from dprox.models.prediction.tables import TableMargins  # It loads Arrow.

        if hasattr(self._model, "normalized_over_"):
            raise InputError(
                "The model log-normalises a matrix of counts, and cannot read a table."
            )
        tables = TableMargins(self._model, budget(self._memory), asked, sought, missing, copy)
        return tables.stream(X, values)

    def in_place(self, data: Aligned) -> Iterator[MarginBatch]:
        """The margins of data that is read as it is."""
        return dataset_margins(data.dataset, data.coef, data.intercept, self._memory)

    def _require_offset(self, offset: Any) -> None:
        if offset is None and (name := Roles.recorded(self._recorded).offset) is not None:
            raise InputError(
                f"The model has the offset {name!r}, but the data has none. "
                "Name it with --offset, here or in `dprox convert`. In Python pass offset=, which "
                "may be 0."
            )

    def aligned(self, dataset: Dataset, missing: str | None = None) -> Aligned:
        """The data and the coefficients on the same columns.

        `missing` is the rule for variants or genes that the data lacks.
        """
        model = self._model
        require_same_pools(self._recorded, dataset)
        self._require_offset(dataset.vectors.get("offset"))
        dataset, coef = covariates_as_offset(dataset, getattr(model, "covariates_", []), self.coef)
        if hasattr(model, "normalized_over_"):
            dataset = normalized_as_fitted(
                dataset, model.normalized_over_, model.gene_shares_, missing
            )
        names = None if self._names is None else self._names[: len(coef)]
        if is_from_first_release(model):
            dataset = in_first_coding(dataset)
        elif has_genotypes(dataset.matrix):
            return self._on_genotypes(Aligned(dataset, coef, self.intercept), names, missing)
        genes = dataset.obs is not None or dataset.normalized_over is not None
        if genes and names is not None and dataset.feature_names is not None:
            return Aligned(dataset, on_genes_of(dataset, coef, names), self.intercept)
        return Aligned(dataset, align(coef, names, dataset, self._title), self.intercept)

    def _on_genotypes(self, given: Aligned, names: Array | None, missing: str | None) -> Aligned:
        """Only the selected variants are read."""
        dataset, count = given.dataset, len(given.coef)
        means = getattr(self._model, "variant_means_", np.full(count, np.nan))[:count]
        sites = getattr(self._model, "variant_sites_", None)
        if not (names is None or sites is None or dataset.variants is None):
            return on_variants(given, names, means, sites, missing)
        table = align(np.column_stack([given.coef, means]), names, dataset, self._title)
        used = np.flatnonzero(table[:, :-1].any(axis=1))
        return Aligned(
            *on_columns(dataset, used, table[used, :-1], table[used, -1]), self.intercept
        )


def _for_all_rows(output: Callable[[Array], Array], stream: Iterator[MarginBatch]) -> Array:
    """A row that was dropped for a missing value has NaN, or None for its class."""
    if not (batches := list(stream)):
        raise InputError("X has no rows.")
    values = output(np.concatenate([batch.values for batch in batches]))
    if (kept := np.concatenate([batch.mask for batch in batches])).all():
        return values
    gap = np.nan if values.dtype.kind == "f" else None
    with_gaps = np.full((len(kept), *values.shape[1:]), gap)
    with_gaps[kept] = values
    return with_gaps


def _require_targets(batches: Iterator[MarginBatch]) -> Iterator[MarginBatch]:
    """Refuse, as a fit does, the rows that `Scores` would pass over."""
    start = 0
    for batch in batches:
        check_labels(np.asarray(batch.y), start)
        if batch.weights is not None:
            read_weight({"weight": batch.weights}, start, start + len(batch.values))
        start += len(batch.values)
        yield batch
