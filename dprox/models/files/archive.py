"""Model files: a NumPy archive of plain arrays, with a JSON header. Nothing in one is code."""

import json
import zlib
from collections.abc import Callable
from copy import copy
from dataclasses import fields, replace
from os import PathLike
from typing import Any
from zipfile import BadZipFile

import numpy as np

from dprox import __version__
from dprox.arrays import Array
from dprox.atomic import replacing
from dprox.errors import InputError
from dprox.losses.base import Loss
from dprox.models.base import LinearModel
from dprox.models.files.codec import NotSaved, decode, encode
from dprox.models.fitted import Fitted, Model, by_column
from dprox.models.results import Result

FORMAT, VERSION = "dprox-model", 2
_OF_ONE_RUN = ("checkpoint", "memory", "verbose")  # options that belong to a machine, not a model
_DAMAGE = (
    AttributeError,
    BadZipFile,
    EOFError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    zlib.error,
)


class TraitModels(dict[str, Model]):
    """A dict with a fitted estimator for each trait, by its name. `fit_traits` returns one."""

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write them to one file for `dprox.load`; an existing one only with `overwrite`."""
        write_model(self, path, overwrite)


def write_model(
    model: LinearModel | TraitModels, path: str | PathLike[str], overwrite: bool
) -> None:
    """Write a fitted model, whole or not at all. A user's subclass is saved as its dprox class."""
    arrays: dict[str, Any] = {}
    header: dict[str, Any] = {"format": FORMAT, "version": VERSION, "written_by": __version__}
    header |= _of_traits(model, arrays) if isinstance(model, dict) else _entry(model, arrays)
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), dtype=np.uint8)
    with replacing(path, overwrite) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)


def _entry(model: LinearModel, arrays: dict[str, Any]) -> dict[str, Any]:
    kind = next(kind for kind in type(model).__mro__ if kind.__module__.startswith("dprox."))
    return {
        "estimator": getattr(kind, "_saved_as", kind.__name__),
        "options": encode(_options(model, kind), arrays),
        "fitted": encode({k: v for k, v in vars(model).items() if _is_fitted_name(k)}, arrays),
    }


def _of_traits(models: TraitModels, arrays: dict[str, Any]) -> dict[str, Any]:
    """The names of the features, which outweigh all else, are written once."""
    first, *others = (getattr(model, "feature_names_in_", None) for model in models.values())
    if not all(
        names is first or np.array_equal(np.asarray(names), np.asarray(first)) for names in others
    ):
        raise InputError("Models that share a file must have been fitted on the same features.")
    entries = {name: _entry(_named(copy(model), None), arrays) for name, model in models.items()}
    return {"traits": entries, "feature_names": encode(first, arrays)}


def _named(model: Model, names: Array | None) -> Model:
    vars(model).pop("feature_names_in_", None)
    if names is not None:
        model.feature_names_in_ = names
    if hasattr(model, "path_"):
        model.path_ = replace(model.path_, feature_names=names)
    return model


def read_model(
    path: str | PathLike[str], build: Callable[[str, dict[str, Any]], Model]
) -> Model | Any:
    """`build` makes an object from the estimator's name and options, to take the fitted values.

    A file of several traits gives `TraitModels` of such objects.
    """
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            version = {FORMAT: header["version"]}[header["format"]]
            if version in range(1, VERSION + 1):
                return (_rebuild_traits if "traits" in header else _rebuild)(header, arrays, build)
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"Cannot read the model {path}: {error.strerror}.") from None
        raise InputError(f"{path} is not a dprox model file, or it is damaged.") from error
    raise InputError(f"{path} has format {version!r}; this dprox reads formats 1 to {VERSION}.")


def read_fitted(path: str | PathLike[str]) -> Fitted | dict[str, Fitted]:
    """What predictions and reports need of a model file, whatever its estimator."""

    def build(_: str, options: dict[str, Any]) -> Fitted:
        model = Fitted()
        model.standardize = options["standardize"]
        return model

    return read_model(path, build)


def _options(model: LinearModel, kind: type[LinearModel]) -> dict[str, Any]:
    names = [field.name for field in fields(kind) if field.name not in _OF_ONE_RUN]
    options = {name: getattr(model, name) for name in names}
    if not np.isscalar(cv := options.get("cv")) and cv is not None:
        options["cv"] = NotSaved(type(cv).__name__)  # it describes the training rows
    return options


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _rebuild(
    header: dict[str, Any], arrays: Any, build: Callable[[str, dict[str, Any]], Model]
) -> Model:
    options, fitted = decode(header["options"], arrays), decode(header["fitted"], arrays)
    if any(name in options for name in _OF_ONE_RUN) or not all(map(_is_fitted_name, fitted)):
        raise ValueError("unexpected entries")
    model = build(header["estimator"], options)
    model.__dict__.update(fitted)
    if header["version"] == 1:
        model.format_version_ = 1
    if not _is_consistent(model):
        raise ValueError("the parts of the model do not fit together")
    return model


def _rebuild_traits(
    header: dict[str, Any], arrays: Any, build: Callable[..., Fitted]
) -> TraitModels:
    names, models = decode(header["feature_names"], arrays), TraitModels[Fitted]()
    for trait, entry in header["traits"].items():
        models[trait] = _named(
            _rebuild(entry | {"version": header["version"]}, arrays, build), names
        )
    if not (models and all(map(_is_consistent, models.values()))):
        raise ValueError("the names do not fit the models")
    return models


def _is_consistent(model: Fitted) -> bool:
    (coef, intercept), own = by_column(model), vars(model).get
    n_columns, width = coef.shape
    texts = own("feature_names_in_"), own("variant_sites_")
    statistics = own("means_"), own("variant_means_"), own("deviations_")
    return bool(
        isinstance(model.loss_, Loss)
        and isinstance(model.result_, Result)
        and isinstance(model.encoding_, dict | None)
        and coef.dtype == intercept.dtype == np.float64
        and (model.n_features_in_, intercept.shape) == (n_columns, (width,))
        and all(t is None or t.shape == (n_columns,) for t in texts)
        and all(s is None or (s.shape, s.dtype.kind) == ((n_columns,), "f") for s in statistics)
        and (
            own("normalized_over_") is None
            or model.gene_shares_.shape == model.normalized_over_.shape
        )
        and model.loss_.classifies == hasattr(model, "classes_")
        and (not model.loss_.classifies or model.classes_.shape == (max(width, 2),))
    )
