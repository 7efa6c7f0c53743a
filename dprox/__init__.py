"""Certified Lasso and its relatives on data larger than memory.

Estimators, as in scikit-learn; those that end in CV choose alpha by cross-validation:
    Lasso, ElasticNet, SparseLogisticRegression, GeneralizedLinearModel
    LassoCV, ElasticNetCV, SparseLogisticRegressionCV, GeneralizedLinearModelCV
Many fits at once, and model files:
    path, fit_traits, load
Data, where `fit(X, y)` with an array, a frame or a file's path is not enough:
    open_dataset, convert, TableEncoder
Parts of a model, and pictures:
    losses, penalties, solvers, steps, restarts, plots
Your own function:
    minimize, check_gradient, check_prox

Each has an example in its `help`. Bad data or options raise InputError.
"""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Names load on first use, so that workers and `dprox --help` import only what they need.
_HOMES = {
    "Lasso": "models.estimators",
    "ElasticNet": "models.estimators",
    "LassoCV": "models.estimators",
    "ElasticNetCV": "models.estimators",
    "SparseLogisticRegression": "models.estimators",
    "SparseLogisticRegressionCV": "models.estimators",
    "GeneralizedLinearModel": "models.estimators",
    "GeneralizedLinearModelCV": "models.estimators",
    "TableEncoder": "models.encoder",
    "path": "models.paths",
    "fit_traits": "models.traits",
    "load": "models.estimators",
    "convert": "conversion",
    "open_dataset": "datasets",
    "minimize": "solvers.minimization",
    "check_gradient": "solvers.checks",
    "check_prox": "solvers.checks",
    "InputError": "errors",
}
_MODULES = ("losses", "penalties", "steps", "restarts", "plots", "solvers")
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
