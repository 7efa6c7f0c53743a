"""`dprox info`."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from dprox.cli.data import in_place, raw_files
from dprox.cli.output import print_fields, print_json
from dprox.data.source import Dataset
from dprox.data.tables.finding.formats import kind_of
from dprox.datasets import open_dataset
from dprox.engine.execution.memory import format_size
from dprox.errors import InputError
from dprox.fit.request import Settings


def run(arguments: Namespace) -> int:
    # `dprox convert` imports this module too, and does without Numba.
    from dprox.fit.planning import describe_plan
    from dprox.models.fitting.options import ALPHAS
    from dprox.models.validation.folds import FOLDS

    if files := raw_files(arguments.data):
        kind_of(files[0])  # refuses what `dprox convert` would refuse too
        raise InputError(f"{arguments.data[0]} is not a store yet. Run `dprox convert` first.")
    dataset = open_dataset(in_place(arguments))
    settings = Settings(standardize=True, memory=arguments.memory)
    alphas, folds = (ALPHAS, arguments.cv or FOLDS) if arguments.alpha is None else (1, 1)
    facts = describe_data(dataset) | {
        "bytes": dataset.matrix.nbytes,
        "layout": dataset.matrix.describe(),
        "plan": describe_plan(dataset, settings, alphas, folds),
    }
    if arguments.json:
        print_json(facts)
    else:
        print_fields(_readable({name: facts[name] for name in facts if name != "bytes"}))
    return 0


def describe_data(dataset: Dataset) -> dict[str, Any]:
    matrix = dataset.matrix
    target = (dataset.encoding or {}).get("target", "y") if "target" in dataset.vectors else None
    return {
        "rows": int(matrix.shape[0]),
        "columns": int(matrix.shape[1]),
        "dtype": matrix.dtype.name,
        "sparse": matrix.sparse,
        "size": format_size(matrix.nbytes),
        "target": target,
        "weighted": "weight" in dataset.vectors,
    }


def _readable(facts: Mapping[str, Any]) -> dict[str, Any]:
    readable: dict[str, Any] = {}
    for name, value in facts.items():
        if isinstance(value, Mapping):
            value = _readable(value)
        elif name.endswith("bytes") and isinstance(value, int):
            name, value = name.removesuffix("_bytes"), format_size(value)
        readable[name.replace("_", " ")] = value
    return readable
