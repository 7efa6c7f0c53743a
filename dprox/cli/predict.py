"""`dprox predict`."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dprox.arrays import Array
from dprox.atomic import replacing
from dprox.cli.data import raw_files, target
from dprox.cli.models import read_model_at
from dprox.cli.output import check_out, inert, print_fields, print_json
from dprox.cli.progress import logger, note
from dprox.cli.summary import class_labels
from dprox.data.opening import open_dataset, open_features
from dprox.data.roles import Roles
from dprox.data.source import Dataset
from dprox.data.traits import FAM, TRAIT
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
    batches, scores = _margins(model, files, arguments), Scores(outputs)
    with replacing(arguments.out, arguments.overwrite) as partial, partial.open("wb") as file:
        rows = _write(file, batches, _Columns(model, outputs, arguments.id), scores)
    result = {"n_samples": rows, "n_scored": scores.rows, **scores.result()}
    (print_json if arguments.json else print_fields)(result)
    return 0


def _margins(model: Fitted, files: list[Path], arguments: Namespace) -> Iterator[Margins]:
    if files:
        fitted = Roles.recorded(model.encoding_)
        sought = replace(fitted, offset=None, folds=None, groups=None)
        asked = Roles.of({"target": target(arguments), "offset": arguments.offset or fitted.offset})
        return Predictor(model).on_tables(files, asked, sought, {}, arguments.missing, arguments.id)
    for option in ("offset", "missing", "id"):
        if getattr(arguments, option):
            raise InputError(f"--{option} is for raw tables; {arguments.data[0]} is used as it is.")
    if arguments.target is None:
        dataset = _with_fitted_target(model, arguments.data[0])
    else:
        dataset = open_as_coded(arguments.data[0], target(arguments, False), model.encoding_)
    first = (dataset.encoding or {}).get("first_index")
    if first is not None and first != (model.encoding_ or {}).get("first_index", first):
        raise InputError("The store's indices start elsewhere. Predict from the LIBSVM file.")
    return Predictor(model).stream(dataset)


def _with_fitted_target(model: Fitted, location: str) -> Dataset:
    """The data with the target that the model was fitted to, or else with none."""
    fitted = model.encoding_ or {}
    try:
        dataset = open_with_trait(location, model.encoding_)
    except InputError as error:
        return _unscored(open_features(location), str(error))
    unrecorded = Predictor(model).from_first_release and not fitted
    dataset = dataset or (open_dataset if unrecorded else open_features)(location)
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
