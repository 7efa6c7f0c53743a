"""`dprox report`."""

import warnings
from argparse import Namespace
from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib import rc_context
from matplotlib.figure import Figure

from dprox import __version__, plots
from dprox.atomic import replacing
from dprox.cli.models import read_model_at
from dprox.cli.output import as_text, check_out, print_written
from dprox.cli.progress import printable
from dprox.cli.summary import headline, output_labels, summarize
from dprox.data.tables.encoding import source_columns
from dprox.models.coefficients import feature_name, selected
from dprox.models.fitted import Fitted

LISTED, LEGEND_WIDTH = 1000, 32


class Plot(NamedTuple):
    title: str
    caption: str
    svg: str  # in base 64: as an image, an SVG can run no script and fetch nothing


class Feature(NamedTuple):
    name: str
    values: list[float]  # one for each class or task
    effect: float  # the largest among them
    bar: float  # that effect over the model's largest, from -1 to 1


class Group(NamedTuple):
    """The selected features that come from one column of the data."""

    column: str
    features: list[Feature]


def run(arguments: Namespace) -> int:
    check_out(arguments, [arguments.model])
    page = render(read_model_at(arguments))
    with replacing(arguments.out, arguments.overwrite) as draft:
        draft.write_text(page, encoding="utf-8")
    print_written(arguments.out)
    return 0


def render(model: Fitted) -> str:
    environment = Environment(loader=PackageLoader("dprox.cli", ""), autoescape=True)
    environment.filters["text"] = lambda value: printable(as_text(value))
    summary, labels = summarize(model), output_labels(model)
    target = (model.encoding_ or {}).get("target")
    return environment.get_template("report.html").render(
        target=", ".join(map(str, summary.get("tasks", [target]))) if target else None,
        facts=headline(summary),
        problem=None if summary["converged"] else model.result_.message,
        plots=list(_plots(model)),
        headings=labels if hasattr(model, "classes_") else list(map(_heading, labels)),
        groups=_groups(model),
        has_effects=hasattr(model, "deviations_"),
        favoured=summary["classes"][1] if "classes" in summary and not labels else None,
        unlisted=max(len(summary["coef"]) - LISTED, 0),
        version=__version__,
    )


def _heading(task: int | str) -> str:
    return task if isinstance(task, str) else f"Task {task}"


def _groups(model: Fitted) -> list[Group]:
    """In the order of their strongest features."""
    columns, names, values, effects = selected(model)
    sources = source_columns(model.encoding_, range(model.n_features_in_))
    largest, groups = np.abs(effects).max(initial=0) or 1, dict[Any, Group]()
    for column, name, own, sizes in zip(columns[:LISTED], names, values, effects, strict=False):
        source, effect = sources[column], float(max(sizes, key=abs))
        group = groups.setdefault(source, Group(source if isinstance(source, str) else name, []))
        group.features.append(Feature(name, own.tolist(), effect, effect / largest))
    return list(groups.values())


def _plots(model: Fitted) -> Iterator[Plot]:
    if not hasattr(model, "path_"):
        if any(record.gap or record.stationarity for record in model.result_.history):
            draw = partial(plots.convergence, model.result_, "passes")
            yield _plot("Convergence", "How the error fell as the data was read.", draw)
        return
    names = np.empty(model.n_features_in_, dtype=object)
    for column in model.path_.selected.tolist():
        names[column] = printable(feature_name(model, column))[:LEGEND_WIDTH]
    path, alpha = replace(model.path_, feature_names=names), model.alpha_
    yield _plot(
        "Cross-validation",
        "The error on held-out rows, as the penalty weakens from left to right.",
        partial(plots.validation_curve, model.curve_),
    )
    yield _plot(
        "Coefficient path",
        "Where each feature enters the model. The strongest at the chosen alpha are named.",
        partial(plots.coefficient_path, path, effects=path.deviations is not None, alpha=alpha),
    )
    if not np.isnan(path.gaps).all() or path.stationarities is not None:
        yield _plot(
            "Convergence",
            "How accurately each alpha was solved; lower is better. A duality gap is a proved "
            "bound on the objective's distance from its optimum.",
            partial(plots.path_convergence, path, alpha=alpha),
        )


def _plot(title: str, caption: str, draw: Callable[..., Any]) -> Plot:
    figure, svg = Figure(figsize=(7.5, 3.8), layout="constrained"), BytesIO()
    # Text is left to the browser, whose fonts cover scripts that Matplotlib's do not.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(ax=figure.subplots())
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return Plot(title, caption, b64encode(svg.getvalue()).decode())
