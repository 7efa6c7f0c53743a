"""Model files: a NumPy archive of plain arrays, with a JSON header. Nothing in one is code."""

import json
import zlib
from collections.abc import Callable
from dataclasses import fields
from os import PathLike
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np

from dprox import __version__
from dprox.atomic import replacing
from dprox.errors import InputError
from dprox.losses.base import Loss
from dprox.models.base import LinearModel
from dprox.models.codec import NotSaved, decode, encode
from dprox.models.fitted import Fitted, Predictor
from dprox.models.results import Result

Model = TypeVar("Model", bound=Fitted)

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


def write_model(model: LinearModel, path: str | PathLike[str], overwrite: bool) -> None:
    """Write a fitted model, whole or not at all. A user's subclass is saved as its dprox class."""
    kind = next(kind for kind in type(model).__mro__ if kind.__module__.startswith("dprox."))
    arrays: dict[str, Any] = {}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "estimator": kind.__name__,
        "options": encode(_options(model, kind), arrays),
        "fitted": encode({k: v for k, v in vars(model).items() if _is_fitted_name(k)}, arrays),
    }
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), dtype=np.uint8)
    with replacing(path, overwrite) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read_model(path: str | PathLike[str], build: Callable[[str, dict[str, Any]], Model]) -> Model:
    """`build` makes an object from the estimator's name and options, to take the fitted values."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            version = {FORMAT: header["version"]}[header["format"]]
            if version in range(1, VERSION + 1):
                return _rebuild(header, arrays, build)
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"Cannot read the model {path}: {error.strerror}.") from None
        raise InputError(f"{path} is not a dprox model file, or it is damaged.") from error
    raise InputError(f"{path} has format {version!r}; this dprox reads formats 1 to {VERSION}.")


def read_fitted(path: str | PathLike[str]) -> Fitted:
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


def _is_consistent(model: Fitted) -> bool:
    predictor = Predictor(model)
    coef, intercept, names = predictor.coef, predictor.intercept, predictor.names
    n_columns, width = coef.shape
    statistics = predictor.means, predictor.variant_means, getattr(model, "deviations_", None)
    return bool(
        isinstance(model.loss_, Loss)
        and isinstance(model.result_, Result)
        and coef.dtype == intercept.dtype == np.float64
        and (model.n_features_in_, intercept.shape) == (n_columns, (width,))
        and (names is None or names.shape == (n_columns,))
        and all(s is None or (s.shape, s.dtype.kind) == ((n_columns,), "f") for s in statistics)
        and model.loss_.classifies == hasattr(model, "classes_")
        and (not model.loss_.classifies or model.classes_.shape == (max(width, 2),))
    )
