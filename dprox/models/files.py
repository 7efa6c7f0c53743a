"""Model files: a NumPy archive of plain arrays, with a JSON header. Nothing in one is code."""

import json
import zlib
from os import PathLike
from typing import Any
from zipfile import BadZipFile

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dprox import __version__
from dprox.atomic import replacing
from dprox.errors import InputError
from dprox.losses.base import Loss
from dprox.models.base import LinearModel
from dprox.models.classifiers import SparseLogisticRegression, SparseLogisticRegressionCV
from dprox.models.codec import NotSaved, NotSavedLoss, decode, encode
from dprox.models.generalized import GeneralizedLinearModel, GeneralizedLinearModelCV
from dprox.models.regressors import ElasticNet, ElasticNetCV, Lasso, LassoCV
from dprox.models.results import Result

FORMAT, VERSION = "dprox-model", 1
_ESTIMATORS: dict[str, type[LinearModel]] = {
    kind.__name__: kind
    for kind in (
        Lasso,
        LassoCV,
        ElasticNet,
        ElasticNetCV,
        SparseLogisticRegression,
        SparseLogisticRegressionCV,
        GeneralizedLinearModel,
        GeneralizedLinearModelCV,
    )
}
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


def save(model: LinearModel, path: str | PathLike[str], overwrite: bool = False) -> None:
    """Write a fitted estimator, whole or not at all. A subclass is saved as its dprox class."""
    check_is_fitted(model)
    kind = next(kind for kind in type(model).__mro__ if kind in _ESTIMATORS.values())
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


def load(path: str | PathLike[str], loss: Loss | None = None) -> LinearModel:
    """The estimator in a model file. If it was fitted with a loss of your own, pass that too."""
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from None
    try:
        with file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            version = {FORMAT: header["version"]}[header["format"]]
            model = _rebuild(header, arrays) if version == VERSION else None
    except _DAMAGE as error:
        raise InputError(f"{path} is not a dprox model file, or it is damaged.") from error
    if model is None:
        raise InputError(f"{path} has format {version!r}; this dprox reads format {VERSION}.")
    return model if loss is None else _with_loss(model, loss)


def _options(model: LinearModel, kind: type[LinearModel]) -> dict[str, Any]:
    options = {
        name: getattr(model, name) for name in kind().get_params() if name not in _OF_ONE_RUN
    }
    if not np.isscalar(cv := options.get("cv")) and cv is not None:
        options["cv"] = NotSaved(type(cv).__name__)  # it describes the training rows
    return options


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _rebuild(header: dict[str, Any], arrays: Any) -> LinearModel:
    options, fitted = decode(header["options"], arrays), decode(header["fitted"], arrays)
    if any(name in options for name in _OF_ONE_RUN) or not all(map(_is_fitted_name, fitted)):
        raise ValueError("unexpected entries")
    model = _ESTIMATORS[header["estimator"]](**options)
    model.__dict__.update(fitted)
    if not _is_consistent(model):
        raise ValueError("the parts of the model do not fit together")
    return model


def _is_consistent(model: LinearModel) -> bool:
    coef, intercept = model._coefficients()
    n_columns, width = coef.shape
    return bool(
        isinstance(model.loss_, Loss)
        and isinstance(model.result_, Result)
        and coef.dtype == intercept.dtype == np.float64
        and (model.n_features_in_, intercept.shape) == (n_columns, (width,))
        and (model._names is None or model._names.shape == (n_columns,))
        and model.loss_.classifies == hasattr(model, "classes_")
        and (not model.loss_.classifies or model.classes_.shape == (max(width, 2),))
    )


def _with_loss(model: Any, loss: Loss) -> LinearModel:
    saved = model.loss_
    expected = saved.name if isinstance(saved, NotSavedLoss) else type(saved).__name__
    if type(loss).__name__ != expected:
        raise InputError(f"The model's loss is {expected!r}, not {type(loss).__name__!r}.")
    model.loss_ = loss
    return model.set_params(loss=loss) if hasattr(model, "loss") else model
