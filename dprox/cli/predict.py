"""`dprox predict`."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dprox.arrays import Array
from dprox.atomic import replacing
from dprox.cli.data import in_place, inputs, once, raw_files, target, traits, view_options
from dprox.cli.models import read_models
from dprox.cli.output import check_out, print_fields, print_json, spreadsheet_text
from dprox.cli.progress import logger, note
from dprox.cli.summary import class_labels
from dprox.data.opening import open_features
from dprox.data.remote.files import File
from dprox.data.roles import Roles, with_event
from dprox.data.samples.covariates import NeededCovariates
from dprox.data.source import Dataset
from dprox.data.vectors import FAM, TRAIT
from dprox.data.views.assembling import ViewOptions, names_plink_sets
from dprox.errors import InputError
from dprox.models.coefficients import task_labels
from dprox.models.fitted import Fitted, is_from_first_release
from dprox.models.inputs import open_as_coded, open_with_trait
from dprox.models.prediction.margins import MarginBatch, only_offset
from dprox.models.prediction.new_data import knows_absent_columns
from dprox.models.prediction.outputs import Outputs, chosen_class, has_link
from dprox.models.prediction.predictor import Predictor
from dprox.models.scoring.scores import Scores


class _Prediction:
    """One model's predictions for the command's data. `wanted` is a target to score against."""

    def __init__(self, model: Fitted, data: "_Input", wanted: Any, arguments: Namespace) -> None:
        predictor, ids = Predictor(model), {}
        self._counts: Mapping[str, int] = {}
        if data.files:
            self._batches = _on_tables(model, data.files, wanted, arguments)
        else:
            dataset = _in_place(model, data, wanted, arguments)
            aligned = predictor.aligned(dataset, arguments.missing)
            ids, self._counts = _identifiers(dataset), aligned.counts
            self._batches = _with_identifiers(predictor.in_place(aligned), ids)
        self.columns = _OutputColumns(model, predictor.outputs, [*arguments.id, *ids])
        self._scores, self._rows = Scores(predictor.outputs), 0

    def tables(self) -> Iterator[pa.Table]:
        predicted = 0
        for batch in self._batches:
            yield (table := self.columns.of(batch))
            self._scores.add(batch)
            self._rows, predicted = self._rows + len(table), predicted + len(batch.values)
            logger.info("Predicted %s rows", f"{self._rows:,}")
        if not self._rows:
            raise InputError("The data has no rows.")
        if absent := self._rows - predicted:
            note(f"{absent:,} of the rows have missing values, and so no prediction.")

    def result(self) -> dict[str, Any]:
        scores = self._scores
        return {"n_samples": self._rows, **self._counts, "n_scored": scores.rows, **scores.result()}


class _Input(NamedTuple):
    """Raw files; or else what `open_dataset` takes, with more keywords for it."""

    files: list[File]
    X: Any = None
    more: Mapping[str, Any] = {}


def run(arguments: Namespace) -> int:
    files = raw_files(arguments.data)
    check_out(arguments, [arguments.model, *inputs(files, arguments)])
    models = read_models(arguments)
    data = _Input(files) if files else _opened(arguments, models)
    with replacing(arguments.out, arguments.overwrite) as partial, partial.open("wb") as file:
        if isinstance(models, dict):
            result = _write_traits(file, models, data, arguments)
        else:
            wanted = target(arguments) if files else _targets(arguments, 1)[0]
            job = _Prediction(models, data, wanted, arguments)
            for table in job.tables():
                options = pyarrow.csv.WriteOptions(include_header=not file.tell())
                pyarrow.csv.write_csv(table, file, options)
            result = job.result()
    (print_json if arguments.json else print_fields)(result)
    return 0


def _write_traits(
    file: BinaryIO, models: dict[str, Fitted], data: _Input, arguments: Namespace
) -> dict[str, Any]:
    """Each trait reads its own features, so the output is held until all are done."""
    columns, results = {}, {}
    for (trait, model), wanted in zip(
        models.items(), _targets(arguments, len(models)), strict=True
    ):
        try:
            job = _Prediction(model, data, wanted, arguments)
            table = pa.concat_tables(job.tables())
        except InputError as error:
            raise InputError(f"Trait {trait!r}: {error}") from error
        for at, name in enumerate(table.column_names):
            kind, *label = name.split("_", 1)
            is_id = at < len(job.columns.ids)
            columns[name if is_id else "_".join([kind, trait, *label])] = table[at]
        results[trait] = job.result()
    pyarrow.csv.write_csv(pa.table(columns), file)
    return {"traits": results}


def _targets(arguments: Namespace, count: int) -> Sequence[Any]:
    if len(wanted := traits(arguments)) not in (0, count):
        raise InputError(f"--target names {len(wanted)} columns, but the model has {count}.")
    return wanted or [None] * count


def _opened(arguments: Namespace, models: Fitted | dict[str, Fitted]) -> _Input:
    """The lists of PLINK sets are long, so they are read once, whatever targets are tried."""
    view = view_options(arguments)
    if "covariates" in view:  # A gap in a column that no model uses must not cost its sample.
        each = models.values() if isinstance(models, dict) else [models]
        names = {name for model in each for name, _ in getattr(model, "covariates_", [])}
        if names:
            view["covariates"] = NeededCovariates(view["covariates"], sorted(names))
    more: dict[str, Any] = {"offset": arguments.offset, "view": ViewOptions(**view)}
    if all(map(names_plink_sets, arguments.data)):
        return _Input([], open_features(in_place(arguments), **more))
    return _Input([], in_place(arguments), more)


def _on_tables(
    model: Fitted, files: list[File], wanted: Any, arguments: Namespace
) -> Iterator[MarginBatch]:
    for option in view_options(arguments):
        raise InputError(f"--{option} is for data that is read in place; {files[0]} is a table.")
    fitted = Roles.recorded(model.encoding_)
    sought = replace(fitted, offset=None, folds=None, groups=None)
    wanted = with_event(wanted, once(arguments, "event"))
    asked = Roles.of({"target": wanted, "offset": arguments.offset or fitted.offset})
    return Predictor(model).on_tables(files, asked, sought, {}, arguments.missing, arguments.id)


def _in_place(model: Fitted, data: _Input, wanted: Any, arguments: Namespace) -> Dataset:
    for_absent = arguments.missing != "drop" and knows_absent_columns(model)
    if arguments.id or (arguments.missing and not for_absent):
        option = "--id" if arguments.id else f"--missing {arguments.missing}"
        raise InputError(f"{option} is for raw tables; {arguments.data[0]} is used as it is.")
    if wanted is None:
        dataset = _with_fitted_target(model, data.X, data.more)
    else:
        dataset = open_as_coded(data.X, wanted, model.encoding_, **data.more)
    first = (dataset.encoding or {}).get("first_index")
    if first is not None and first != (model.encoding_ or {}).get("first_index", first):
        raise InputError("The store's indices start elsewhere. Predict from the LIBSVM file.")
    return dataset


def _identifiers(dataset: Dataset) -> dict[str, Array]:
    """Under the names that PLINK gives them, if the data is genotypes."""
    if (ids := dataset.sample_ids) is None:
        return {}
    if dataset.ploidy is None or dataset.samples is None:
        return {"sample_id": ids}
    return dict(
        zip(["FID", "IID"][-dataset.samples.ids.shape[1] :], dataset.samples.ids.T, strict=True)
    )


def _with_identifiers(
    batches: Iterator[MarginBatch], ids: dict[str, Array]
) -> Iterator[MarginBatch]:
    done = 0
    for batch in batches:
        first, done = done, done + len(batch.values)
        yield batch._replace(copied=[pa.array(own[first:done].tolist()) for own in ids.values()])


def _with_fitted_target(model: Fitted, X: Any, more: Mapping[str, Any]) -> Dataset:
    """The data with the target that the model was fitted to, or else with none."""
    fitted = model.encoding_ or {}
    try:
        dataset = open_with_trait(X, model.encoding_, **more)
    except InputError as error:
        return _unscored(open_features(X, **more), str(error))
    unrecorded = is_from_first_release(model) and not fitted
    dataset = dataset or (
        open_as_coded(X, None, None, **more) if unrecorded else open_features(X, **more)
    )
    stored = dataset.encoding or {}
    if unrecorded and stored.get("kind") == FAM:
        note("The model does not record its target. The scores are for the fam file's phenotype.")
    if fitted.get("kind") == TRAIT:
        for found in (name for name in stored.get("lookups", [])[:1] if ":" in name):
            note(f"The scores are for {found}.")  # Two cohorts may number their people alike.
        return dataset
    wanted = "the fam file's phenotype" if fitted.get("kind") == FAM else fitted.get("target")
    if wanted and (found := stored.get("target")) and found.casefold() != wanted.casefold():
        return _unscored(dataset, f"The model's target is {wanted}, but the data's is {found}.")
    return dataset


def _unscored(dataset: Dataset, cause: str) -> Dataset:
    note(f"{cause} Nothing is scored; --target names a column to score against.")
    return replace(dataset, vectors=only_offset(dataset))


class _OutputColumns:
    """The output's columns. It has a row for each row of the data, predicted or not."""

    def __init__(self, model: Fitted, outputs: Outputs, ids: list[str]) -> None:
        self.outputs, self.ids, self.tasks = outputs, ids, task_labels(model)
        self.labels = [] if outputs.classes is None else class_labels(model)
        as_text = any(isinstance(label, str | bool) for label in self.labels)
        self.cells = pa.array(
            [spreadsheet_text(label) if as_text else label for label in self.labels]
        )

    def of(self, batch: MarginBatch) -> pa.Table:
        table = self._predictions(batch)
        for at, (name, cells) in enumerate(zip(self.ids, batch.copied, strict=True)):
            if name in table.column_names:
                raise InputError(f"--id {name} would give the output two columns of that name.")
            texts = [None if cell is None else spreadsheet_text(cell) for cell in cells.to_pylist()]
            table = table.add_column(at, spreadsheet_text(name), pa.array(texts, pa.string()))
        return table

    def _predictions(self, batch: MarginBatch) -> pa.Table:
        kept = batch.mask
        margins = np.full((len(kept), batch.values.shape[1]), np.nan)
        margins[kept] = batch.values
        if self.outputs.classes is None:
            return pa.table(self._values(margins))
        chosen = self.cells.take(pa.array(chosen_class(margins), mask=~kept))
        return pa.table({"prediction": chosen, **self._confidence(margins)})

    def _values(self, margins: Array) -> dict[str, Array]:
        values = self.outputs.predictions(margins)
        if self.outputs.flat:
            return {"prediction": values}
        pairs = zip(self.tasks, values.T, strict=True)
        return {f"prediction_{task}": column for task, column in pairs}

    def _confidence(self, margins: Array) -> dict[str, Array]:
        if not has_link(self.outputs.loss):
            return {"margin": self.outputs.decisions(margins)}
        pairs = zip(self.labels, self.outputs.probabilities(margins).T, strict=True)
        return {f"probability_{label}": column for label, column in pairs}
