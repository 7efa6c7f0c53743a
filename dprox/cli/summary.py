"""A fitted model as plain values, for the terminal, for JSON and for the report."""

from typing import Any

import numpy as np

from dprox.cli.output import print_fields
from dprox.models.fitted import Fitted

SHOWN = 20


def class_labels(model: Fitted) -> list[Any]:
    """Tables hold numeric labels as floats, but users wrote them as whole numbers."""
    return [
        int(c) if isinstance(c, float) and c.is_integer() else c for c in model.classes_.tolist()
    ]


def feature_name(model: Fitted, column: int) -> str:
    """Unnamed columns go by their number, which for LIBSVM is the index in the file."""
    if hasattr(model, "feature_names_in_"):
        return str(model.feature_names_in_[column])
    first = (model.encoding_ or {}).get("first_index")
    return f"x{column}" if first is None else str(column + first)


def coefficients(model: Fitted) -> dict[str, Any]:
    """The non-zero ones, largest first. With several classes or tasks, each is a list."""
    table = np.atleast_2d(model.coef_).T
    size = np.abs(table).max(axis=1)
    named: dict[str, Any] = {}
    for column in np.argsort(-size, kind="stable")[: np.count_nonzero(size)].tolist():
        name = feature_name(model, column)
        named[f"{name} (column {column})" if name in named else name] = _plain(table[column])
    return named


def summarize(model: Fitted) -> dict[str, Any]:
    result = model.result_
    summary = {
        "loss": type(model.loss_).__name__.lower(),
        "alpha": model.alpha_,
        "standardize": bool(model.standardize),
        "intercept": _plain(model.intercept_),
        "coef": coefficients(model),
        "objective": float(result.objective),
        "gap": _plain(result.gap),
        "stationarity": _plain(result.stationarity),
        "converged": result.converged,
        "status": result.status.value,
        "n_samples": int(result.n_samples),
        "n_features": int(model.n_features_in_),
        "n_iter": int(result.n_iter),
        "n_passes": int(result.n_passes),
        "bytes_read": int(result.bytes_read),
        "seconds": float(result.seconds),
    }
    if hasattr(model, "classes_"):
        summary["classes"] = class_labels(model)
    if hasattr(model, "curve_"):
        summary["cv"] = _validation(model)
    return summary


def headline(summary: dict[str, Any]) -> dict[str, Any]:
    """What a person wants to know first."""
    fields = {
        "data": f"{summary['n_samples']:,} rows, {summary['n_features']:,} features",
        "loss": summary["loss"],
        **({"classes": summary["classes"]} if "classes" in summary else {}),
        "alpha": f"{summary['alpha']:.6g}" + " (on standardised columns)" * summary["standardize"],
    }
    if cv := summary.get("cv"):
        spread = f"{cv['error']:.6g} +/- {cv['standard_error']:.2g}"
        fields["validation"] = f"{cv['metric']} {spread}, on {cv['folds']} folds"
    measure = "gap" if summary["gap"] is not None else "stationarity"
    return fields | {
        "status": summary["status"],
        "objective": summary["objective"],
        "duality gap" if measure == "gap" else measure: summary[measure],
        "passes": f"{summary['n_passes']}, in {summary['seconds']:.1f} s",
        "selected": f"{len(summary['coef']):,} of {summary['n_features']:,} features",
        "intercept": summary["intercept"],
    }


def print_summary(summary: dict[str, Any]) -> None:
    coef = summary["coef"]
    title = f"largest {SHOWN} coefficients" if len(coef) > SHOWN else "coefficients"
    print_fields(headline(summary))
    if coef:
        print_fields({title: dict(list(coef.items())[:SHOWN])})


def _validation(model: Fitted) -> dict[str, Any]:
    curve = model.curve_
    chosen = int(np.abs(curve.alphas - model.alpha_).argmin())
    return {
        "folds": curve.errors.shape[1],
        "metric": curve.metric,
        "error": float(curve.mean[chosen]),
        "standard_error": float(curve.standard_error[chosen]),
        "alphas": curve.alphas.tolist(),
        "errors": curve.mean.tolist(),
    }


def _plain(values: Any) -> Any:
    return np.squeeze(values).tolist()
