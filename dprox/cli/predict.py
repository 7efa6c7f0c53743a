"""`dprox predict`."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dprox.arrays import Array
from dprox.atomic import replacing
from dprox.cli.data import in_place, raw_files, target, view_options
from dprox.cli.models import read_model_at
from dprox.cli.output import check_out, inert, print_fields, print_json
from dprox.cli.progress import logger, note
from dprox.cli.summary import class_labels
from dprox.data.opening import open_features
from dprox.data.remote.files import File
from dprox.data.roles import Roles, with_event
from dprox.data.source import Dataset
from dprox.data.traits import FAM, TRAIT
from dprox.data.views import View, names_plink_sets
from dprox.errors import InputError
from dprox.models.coefficients import task_labels
from dprox.models.fitted import Fitted, Predictor
from dprox.models.inputs import open_as_coded, open_with_trait
from dprox.models.margins import Margins
from dprox.models.outputs import Outputs, chosen_class, has_link
from dprox.models.scores import Scores


def run(arguments: Namespace) -> int:
    files = raw_files(arguments.data)
    check_out(arguments, [arguments.model, *(files or arguments.data)])
    model = read_model_at(arguments)
    outputs = Predictor(model).outputs
    ids: dict[str, Array] = {}
    counts: Mapping[str, int] = {}
    if files:
        batches = _on_tables(model, files, arguments)
    else:
        predictor, dataset = Predictor(model), _in_place(model, arguments)
        aligned = predictor.aligned(dataset, arguments.missing)
        ids, counts = _identifiers(dataset), aligned.counts
        batches = _with_identifiers(predictor.stream(aligned), ids)
    columns, scores = _Columns(model, outputs, [*arguments.id, *ids]), Scores(outputs)
    with replacing(arguments.out, arguments.overwrite) as partial, partial.open("wb") as file:
        rows = _write(file, batches, columns, scores)
    result = {"n_samples": rows, **counts, "n_scored": scores.rows, **scores.result()}
    (print_json if arguments.json else print_fields)(result)
    return 0


def _on_tables(model: Fitted, files: list[File], arguments: Namespace) -> Iterator[Margins]:
    for option in view_options(arguments):
        raise InputError(f"--{option} is for data that is read in place; {files[0]} is a table.")
    fitted = Roles.recorded(model.encoding_)
    sought = replace(fitted, offset=None, folds=None, groups=None)
    wanted = with_event(target(arguments), arguments.event)
    asked = Roles.of({"target": wanted, "offset": arguments.offset or fitted.offset})
    return Predictor(model).on_tables(files, asked, sought, {}, arguments.missing, arguments.id)


def _in_place(model: Fitted, arguments: Namespace) -> Dataset:
    for_variants = arguments.missing != "drop" and hasattr(model, "variant_sites_")
    if arguments.id or (arguments.missing and not for_variants):
        option = "--id" if arguments.id else f"--missing {arguments.missing}"
        raise InputError(f"{option} is for raw tables; {arguments.data[0]} is used as it is.")
    X: Any = in_place(arguments)
    more: dict[str, Any] = {"offset": arguments.offset, "view": View(**view_options(arguments))}
    if all(
        map(names_plink_sets, arguments.data)
    ):  # Its lists are long, so they are read only once.
        X, more = open_features(X, **more), {}
    if arguments.target is None and arguments.event is None:
        dataset = _with_fitted_target(model, X, more)
    else:
        wanted = with_event(target(arguments, False), arguments.event)
        dataset = open_as_coded(X, wanted, model.encoding_, **more)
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


def _with_identifiers(batches: Iterator[Margins], ids: dict[str, Array]) -> Iterator[Margins]:
    done = 0
    for batch in batches:
        first, done = done, done + len(batch.values)
        yield batch._replace(copied=[pa.array(own[first:done].tolist()) for own in ids.values()])


def _with_fitted_target(model: Fitted, X: Any, more: dict[str, Any]) -> Dataset:
    """The data with the target that the model was fitted to, or else with none."""
    fitted = model.encoding_ or {}
    try:
        dataset = open_with_trait(X, model.encoding_, **more)
    except InputError as error:
        return _unscored(open_features(X, **more), str(error))
    unrecorded = Predictor(model).from_first_release and not fitted
    dataset = dataset or (
        open_as_coded(X, None, None, **more) if unrecorded else open_features(X, **more)
    )
    stored = dataset.encoding or {}
    if unrecorded and stored.get("kind") == FAM:
        note("The model does not record its target. The scores are for the fam file's phenotype.")
    if fitted.get("kind") == TRAIT:
        return dataset
    wanted = "the fam file's phenotype" if fitted.get("kind") == FAM else fitted.get("target")
    if wanted and (found := stored.get("target")) and found.casefold() != wanted.casefold():
        return _unscored(dataset, f"The model's target is {wanted}, but the data's is {found}.")
    return dataset


def _unscored(dataset: Dataset, cause: str) -> Dataset:
    note(f"{cause} Nothing is scored; --target names a column to score against.")
    offsets = {role: vector for role, vector in dataset.vectors.items() if role == "offset"}
    return replace(dataset, vectors=offsets)


def _write(file: BinaryIO, batches: Iterator[Margins], columns: "_Columns", scores: Scores) -> int:
    rows = predicted = 0
    for batch in batches:
        table = columns.of(batch)
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not file.tell()))
        scores.add(batch)
        rows, predicted = rows + len(table), predicted + len(batch.values)
        logger.info("Predicted %s rows", f"{rows:,}")
    if not rows:
        raise InputError("The data has no rows.")
    if predicted < rows:
        note(f"{rows - predicted:,} of the rows have missing values, and so no prediction.")
    return rows


class _Columns:
    """The output's columns. It has a row for each row of the data, predicted or not."""

    def __init__(self, model: Fitted, outputs: Outputs, ids: list[str]) -> None:
        self.outputs, self.ids, self.tasks = outputs, ids, task_labels(model)
        self.labels = [] if outputs.classes is None else class_labels(model)
        as_text = any(isinstance(label, str | bool) for label in self.labels)
        self.cells = pa.array([inert(label) if as_text else label for label in self.labels])

    def of(self, batch: Margins) -> pa.Table:
        table = self._predictions(batch)
        for at, (name, cells) in enumerate(zip(self.ids, batch.copied, strict=True)):
            if name in table.column_names:
                raise InputError(f"--id {name} would give the output two columns of that name.")
            texts = [None if cell is None else inert(cell) for cell in cells.to_pylist()]
            table = table.add_column(at, inert(name), pa.array(texts, pa.string()))
        return table

    def _predictions(self, batch: Margins) -> pa.Table:
        kept = np.ones(len(batch.values), bool) if batch.kept is None else batch.kept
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
