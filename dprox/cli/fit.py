"""`dprox fit`."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np

from dprox import losses, solvers
from dprox.arrays import Array
from dprox.cli.clusters import connect
from dprox.cli.data import inputs, raw_files, training_sets
from dprox.cli.output import check_out, print_json
from dprox.cli.progress import note
from dprox.cli.summary import print_summary, print_traits, summarize, summarize_traits
from dprox.data.source import Dataset
from dprox.engine.execution.memory import budget
from dprox.errors import InputError
from dprox.models.base import LinearModel
from dprox.models.files.archive import TraitModels, write_model
from dprox.models.selection import BaseGLM, BaseGLMCV
from dprox.models.traits import fit_together

NOT_CONVERGED = 3  # an exit status
_GLM = BaseGLM | BaseGLMCV


def run(arguments: Namespace) -> int:
    files = raw_files(arguments.data)
    if arguments.out is not None:
        check_out(arguments, inputs(files, arguments))
    model = _model(arguments)
    with connect(arguments.workers, arguments.scheduler):
        datasets = training_sets(files, arguments)
        models = [_for_target(copy(model), dataset, arguments) for dataset in datasets]
        if model.standardize:
            note("Columns are standardised for the penalty; coefficients are in the data's units.")
        fitted: _GLM | TraitModels = models[0]
        if len(models) == 1:
            fit_quietly(models[0], datasets[0])
        else:
            with _quietly():
                fitted = fit_together(models, datasets)
    try:
        if arguments.out is not None:
            write_model(fitted, arguments.out, arguments.overwrite)
    finally:  # A full disk must not cost the result of a long fit.
        if isinstance(fitted, dict):
            (print_json if arguments.json else print_traits)(summarize_traits(fitted))
        else:
            (print_json if arguments.json else print_summary)(summarize(fitted))
    if isinstance(fitted, dict):
        return max(exit_status(own, f" of {name}") for name, own in fitted.items())
    return exit_status(fitted)


def fit_quietly(model: LinearModel, dataset: Dataset) -> None:
    with _quietly():
        model.fit(dataset)


@contextmanager
def _quietly() -> Iterator[None]:
    """`exit_status` reports a fit that did not converge."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The fit did not converge")
        yield


def exit_status(model: LinearModel, which: str = "") -> int:
    if model.result_.converged:
        return 0
    note(f"dprox: the fit{which} did not converge. {model.result_.message}")
    return NOT_CONVERGED


def _for_target(model: _GLM, dataset: Dataset, arguments: Namespace) -> _GLM:
    """With the loss that the target calls for, unless one is given."""
    targets, record = _first_targets(dataset, arguments.data[0]), dataset.encoding or {}
    if arguments.loss is not None:
        return model
    if dataset.has_event:
        model.loss = losses.Cox()
    elif dataset.ploidy and record.get("case_control"):  # as PLINK takes such a trait
        model.loss = losses.Logistic()
    else:
        model.loss = _default_loss(targets)
    return model


def _model(arguments: Namespace) -> _GLM:
    # Refuse these now, not after a long conversion.
    budget(arguments.memory)
    if arguments.solver != "auto":
        solvers.resolve(arguments.solver)
    names = ("l1_ratio", "solver", "tol", "max_iter", "memory", "checkpoint", "max_features")
    options = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    options |= _penalty_options(arguments) | {
        "loss": _loss(arguments),
        "standardize": not arguments.no_standardize,
        "verbose": True,
    }
    if arguments.folds is not None and (arguments.cv or arguments.groups):
        raise InputError("--folds settles the splits, so it does not go with --cv or --groups.")
    if arguments.event is not None and arguments.loss not in (None, "cox"):
        raise InputError("--event goes with --loss cox.")
    if arguments.alpha is None:
        return BaseGLMCV(
            cv=arguments.cv,  # a column of folds, if there is one, and else the default count
            one_standard_error=arguments.one_standard_error,
            scoring=arguments.scoring,
            **options,
        )
    for name in ("one_standard_error", "scoring", "folds", "groups"):
        if getattr(arguments, name):
            option = name.replace("_", "-")
            raise InputError(f"--{option} chooses alpha, so it does not go with --alpha.")
    return BaseGLM(arguments.alpha, **options)


def _penalty_options(arguments: Namespace) -> dict[str, Any]:
    options: dict[str, Any] = {"penalty": "group"} if arguments.group_lasso else {}
    if options and (arguments.penalty_factor or arguments.bounds or arguments.l1_ratio is not None):
        raise InputError("--group-lasso does not go with --l1-ratio, --penalty-factor or --bounds.")
    if arguments.penalty_factor:
        options["penalty_factor"] = {name: factor for name, [factor] in arguments.penalty_factor}
    if arguments.bounds:
        options["bounds"] = tuple({n: pair[at] for n, pair in arguments.bounds} for at in (0, 1))
    return options


def _loss(arguments: Namespace) -> losses.Loss:
    if arguments.quantile is None:
        return losses.resolve(arguments.loss or "squared")
    if arguments.loss != "quantile":
        raise InputError("--quantile goes with --loss quantile.")
    return losses.Quantile(arguments.quantile)


def _default_loss(targets: Array) -> losses.Loss:
    if targets.dtype.kind not in "iuf":
        return losses.Logistic()
    if len(np.unique(targets)) == 2:
        note("The loss is squared. If the target's two values are classes, use --loss logistic.")
    return losses.Squared()


def _first_targets(dataset: Dataset, location: str) -> Array:
    if "target" not in dataset.vectors:
        raise InputError(f"{location} has no target of its own. Name a column with --target.")
    return np.asarray(dataset.vectors["target"][: min(dataset.matrix.shape[0], 10_000)])
