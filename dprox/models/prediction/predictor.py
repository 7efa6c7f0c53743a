"""A fitted model applied to new data: for `predict`, `score` and `dprox predict` alike."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.foreign import is_table, library
from dprox.data.genotypes.scoring import has_genotypes, in_first_coding
from dprox.data.opening import open_features
from dprox.data.roles import Roles
from dprox.data.source import Dataset
from dprox.data.tables.encoding import Encoding
from dprox.engine.execution.memory import budget
from dprox.engine.reductions.rows import check_labels, read_weight
from dprox.errors import InputError
from dprox.models.fitted import Fitted, by_column
from dprox.models.inputs import (
    NO_TARGET,
    adding_hint,
    open_labelled,
    open_with_trait,
)
from dprox.models.prediction.cells import normalized_as_fitted, on_genes_of
from dprox.models.prediction.cohorts import Aligned, covariates_as_offset, on_columns, on_variants
from dprox.models.prediction.columns import align, check_column_count
from dprox.models.prediction.margins import Margins, all_margins, stream_margins
from dprox.models.prediction.new_data import NewData, require_same_pools, table_encoding
from dprox.models.prediction.outputs import Outputs

_GAPS_HINT = "In Python, pass missing='drop' or 'mean'."


class Predictor:
    """A fitted model in the engine's shapes: `coef` is columns x width, `intercept` a vector."""

    def __init__(self, model: Fitted, memory: int | str | None = None) -> None:
        self.coef, self.intercept = by_column(model)
        self.names: Array | None = getattr(model, "feature_names_in_", None)
        self.outputs = Outputs(model.loss_, getattr(model, "classes_", None), model.coef_.ndim == 1)
        self._title = "the model" if type(model) is Fitted else type(model).__name__
        self._model, self._memory = model, memory
        self.origin: dict[str, Any] = getattr(model, "encoding_", None) or {}
        self.means: Array | None = getattr(model, "means_", None)
        self.variant_means: Array | None = getattr(model, "variant_means_", None)
        self.variant_sites: Array | None = getattr(model, "variant_sites_", None)
        self.covariates: list[Any] = getattr(model, "covariates_", [])
        self.normalized_over: Array | None = getattr(model, "normalized_over_", None)
        self.from_first_release = getattr(model, "format_version_", None) == 1

    @property
    def budget(self) -> int:
        return budget(self._memory)

    @property
    def encoding(self) -> Encoding | None:
        return table_encoding(self._model)

    def apply(
        self, output: Callable[[Outputs, Array], Array], X: Any, offset: Any, missing: Any = None
    ) -> Any:
        """One of the `Outputs` for every row. Lazy for a Dask array."""
        data = NewData(self._model, X, {"offset": offset}, missing)
        if data.needs_encoding():
            with adding_hint("with --missing drop", _GAPS_HINT):
                batches = list(self.on_tables(data.X, *data.roles(), data.rule))
            return _for_all_rows(partial(output, self.outputs), batches)
        X, values = data.in_place()
        offset = values.get("offset")
        lazy = library(X) == "dask" and hasattr(type(X), "chunks") and X.ndim == 2
        if lazy and self.normalized_over is None:
            from dprox.models.prediction.lazy import predict_lazily

            self._require_offset(offset)
            check_column_count(X.shape[1], len(self.coef), self._title)
            finish = partial(output, self.outputs)
            return predict_lazily(X, self.coef, self.intercept, offset, finish)
        dataset = open_features(X, offset, self.budget)
        with adding_hint("X contains NaN", _GAPS_HINT if is_table(data.X) else None):
            margins = all_margins(*self.aligned(dataset, missing)[:3], self._memory)
        return output(self.outputs, margins)

    def labelled(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, missing: Any = None
    ) -> Iterator[Margins]:
        """Margins with targets. Without `y`, a table's target and weights are those of the fit."""
        given = {"target": y, "weight": sample_weight, "offset": offset}
        data = NewData(self._model, X, given, missing)
        if data.needs_encoding():
            asked, sought, values = data.roles()
            if not (asked.targets or "target" in values or "first_index" in self.origin):
                raise InputError(NO_TARGET)
            batches = self.on_tables(data.X, asked, sought, values, data.rule)
            return _require_targets(batches) if data.rule == "refuse" else batches
        X, values = data.in_place()
        y, weight, offset = map(values.get, given)
        if y is None:
            X = open_with_trait(X, self.origin) or X
        classifies = self.outputs.loss.classifies
        dataset = open_labelled(X, y, weight, offset, classifies, self._memory, read_apart=True)
        return _require_targets(self.stream(self.aligned(dataset, missing)))

    def on_tables(
        self,
        X: Any,
        asked: Roles,
        sought: Roles,
        values: dict[str, Any],
        missing: str | None,
        copy: Sequence[str] = (),
    ) -> Iterator[Margins]:
        from dprox.models.prediction.tables import TableMargins  # It loads Arrow.

        if self.normalized_over is not None:
            raise InputError(
                "The model log-normalises a matrix of counts, and cannot read a table."
            )
        return TableMargins(self, asked, sought, missing, copy).stream(X, values)

    def stream(self, aligned: Aligned) -> Iterator[Margins]:
        return stream_margins(*aligned[:3], self._memory)

    def _require_offset(self, offset: Any) -> None:
        if offset is None and (name := Roles.recorded(self.origin).offset) is not None:
            raise InputError(
                f"The model has the offset {name!r}, but the data has none. "
                "Convert it with --offset, or in Python pass offset=, which may be 0."
            )

    def aligned(self, dataset: Dataset, missing: str | None = None) -> Aligned:
        """`missing` is the rule for variants or genes that the data lacks."""
        require_same_pools(self.origin, dataset)
        self._require_offset(dataset.vectors.get("offset"))
        dataset, coef = covariates_as_offset(dataset, self.covariates, self.coef)
        if (counted := self.normalized_over) is not None:
            dataset = normalized_as_fitted(dataset, counted, self._model.gene_shares_, missing)
        names = None if self.names is None else self.names[: len(coef)]
        if has_genotypes(dataset.matrix) and not self.from_first_release:
            return self._on_genotypes(Aligned(dataset, coef, self.intercept), names, missing)
        if self.from_first_release:
            dataset = in_first_coding(dataset)
        genes = dataset.obs is not None or dataset.normalized_over is not None
        if genes and names is not None and dataset.feature_names is not None:
            return Aligned(dataset, on_genes_of(dataset, coef, names), self.intercept)
        return Aligned(dataset, align(coef, names, dataset, self._title), self.intercept)

    def _on_genotypes(self, given: Aligned, names: Array | None, missing: str | None) -> Aligned:
        """Only the selected variants are read."""
        dataset, count = given.dataset, len(given.coef)
        means = np.full(count, np.nan) if self.variant_means is None else self.variant_means[:count]
        if not (names is None or self.variant_sites is None or dataset.variants is None):
            return on_variants(given, names, means, self.variant_sites, missing)
        table = align(np.column_stack([given.coef, means]), names, dataset, self._title)
        used = np.flatnonzero(table[:, :-1].any(axis=1))
        return Aligned(
            *on_columns(dataset, used, table[used, :-1], table[used, -1]), self.intercept
        )


def _for_all_rows(output: Callable[[Array], Array], batches: list[Margins]) -> Array:
    """A row that was dropped for a missing value has NaN, or None for its class."""
    if not batches:
        raise InputError("X has no rows.")
    values = output(np.concatenate([batch.values for batch in batches]))
    masks = [np.ones(len(b.values), bool) if b.kept is None else b.kept for b in batches]
    if (kept := np.concatenate(masks)).all():
        return values
    gap = np.nan if values.dtype.kind == "f" else None
    spread = np.full((len(kept), *values.shape[1:]), gap)
    spread[kept] = values
    return spread


def _require_targets(batches: Iterator[Margins]) -> Iterator[Margins]:
    """Refuse, as a fit does, the rows that `Scores` would pass over."""
    start = 0
    for batch in batches:
        check_labels(np.asarray(batch.y), start)
        if batch.weights is not None:
            read_weight({"weight": batch.weights}, start, start + len(batch.values))
        start += len(batch.values)
        yield batch
