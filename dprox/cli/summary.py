"""A fitted model as plain values, for the terminal, for JSON and for the report."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.cli.output import print_fields, print_table
from dprox.models.coefficients import Selected, selected, task_labels
from dprox.models.fitted import Fitted

SHOWN = 20


def class_labels(model: Fitted) -> list[Any]:
    """Tables hold numeric labels as floats, but users wrote them as whole numbers."""
    return [
        int(c) if isinstance(c, float) and c.is_integer() else c for c in model.classes_.tolist()
    ]


def output_labels(model: Fitted) -> list[Any]:
    """The classes or tasks that have coefficients of their own; none if there is only one set."""
    if np.size(model.intercept_) == 1:
        return []
    return class_labels(model) if hasattr(model, "classes_") else task_labels(model)


def _by_name(chosen: Selected, table: Array) -> dict[str, Any]:
    """With several classes or tasks, each value is a list."""
    named: dict[str, Any] = {}
    for name, column, row in zip(chosen.names, chosen.columns, table, strict=True):
        named[f"{name} (column {column})" if name in named else name] = _plain(row)
    return named


def summarize(model: Fitted) -> dict[str, Any]:
    result, chosen = model.result_, selected(model)
    summary = {
        "loss": type(model.loss_).__name__.lower(),
        "alpha": model.alpha_,
        "standardize": bool(model.standardize),
        "intercept": _plain(model.intercept_),
        "coef": _by_name(chosen, chosen.values),
        "effects": _by_name(chosen, chosen.effects),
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
    elif tasks := output_labels(model):
        summary["tasks"] = tasks
    if hasattr(model, "curve_"):
        summary["cv"] = _validation(model)
    return summary


def headline(summary: dict[str, Any]) -> dict[str, Any]:
    """What a person wants to know first."""
    outputs: dict[str, Any] = {key: summary[key] for key in ("classes", "tasks") if key in summary}
    fields = {
        "data": f"{summary['n_samples']:,} rows, {summary['n_features']:,} features",
        "loss": summary["loss"],
        **outputs,
        "alpha": f"{summary['alpha']:.6g}" + " (on standardised columns)" * summary["standardize"],
    }
    if cv := summary.get("cv"):
        folds = f" +/- {cv['standard_error']:.2g}, on {cv['folds']} folds"
        folds = folds if cv["folds"] > 1 else ", on one split"
        name = cv["metric"].removeprefix("1 - ")  # people know such a score by its own value
        value = cv["error"] if name == cv["metric"] else 1 - cv["error"]
        fields["validation"] = f"{name} {value:.6g}{folds}"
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
    print_fields(headline(summary))
    if not (coef := summary["coef"]):
        return
    print()
    title = f"strongest {SHOWN} features" if len(coef) > SHOWN else "feature"
    several = np.ndim(summary["intercept"]) > 0
    labels = summary.get("classes") or summary.get("tasks", [])
    heads = ["largest effect per s.d.", "for", "coefficients"]
    rows = [[title, *(heads if several else ["effect per s.d.", "coefficient"])]]
    for name, value in list(coef.items())[:SHOWN]:
        effects = np.ravel(summary["effects"][name])
        at = int(np.abs(effects).argmax())
        rows.append([name, f"{effects[at]:+.3g}", *([labels[at]] if several else []), value])
    print_table(rows)


def summarize_traits(models: Mapping[str, Fitted]) -> dict[str, Any]:
    """The fits ran together, and a pass that they shared is counted for one of them."""
    traits = {name: summarize(model) for name, model in models.items()}
    totals = {key: sum(own[key] for own in traits.values()) for key in ("n_passes", "bytes_read")}
    return {
        "traits": traits,
        "converged": all(own["converged"] for own in traits.values()),
        **totals,
        "seconds": max(own["seconds"] for own in traits.values()),
    }


def print_traits(summary: dict[str, Any]) -> None:
    fields = {name: headline(own) for name, own in summary["traits"].items()}
    first = next(iter(fields.values()))
    passes = f"{summary['n_passes']}, in {summary['seconds']:.1f} s"
    print_fields({"data": first["data"], "passes": passes})
    print()
    shown = [key for key in ("validation", "status") if key in first]
    rows = [
        [name, own["loss"], own["alpha"], len(own["coef"]), *(fields[name][key] for key in shown)]
        for name, own in summary["traits"].items()
    ]
    print_table([["trait", "loss", "alpha", "selected", *shown], *rows])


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
