"""`dprox report`."""

import warnings
from argparse import Namespace
from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import replace
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dprox import __version__, plots
from dprox.atomic import replacing
from dprox.cli.output import as_text, check_out
from dprox.cli.progress import printable
from dprox.cli.summary import feature_name, headline, summarize
from dprox.models.files import read_fitted
from dprox.models.fitted import Fitted

LISTED, LEGEND_WIDTH = 1000, 32


class Plot(NamedTuple):
    title: str
    svg: str  # in base 64: as an image, an SVG can run no script and fetch nothing


def run(arguments: Namespace) -> int:
    check_out(arguments, [arguments.model])
    page = render(read_fitted(arguments.model))
    with replacing(arguments.out, arguments.overwrite) as draft:
        draft.write_text(page, encoding="utf-8")
    print(f"Wrote {printable(arguments.out)}")
    return 0


def render(model: Fitted) -> str:
    environment = Environment(loader=PackageLoader("dprox.cli", ""), autoescape=True)
    environment.filters["text"] = lambda value: printable(as_text(value))
    summary = summarize(model)
    rows = [(name, np.ravel(value).tolist()) for name, value in summary["coef"].items()]
    return environment.get_template("report.html").render(
        target=(model.encoding_ or {}).get("target"),
        facts=headline(summary),
        problem=None if summary["converged"] else model.result_.message,
        plots=list(_plots(model)),
        headings=_headings(summary),
        coefficients=rows[:LISTED],
        unlisted=len(rows[LISTED:]),
        version=__version__,
    )


def _headings(summary: dict[str, Any]) -> list[Any]:
    if (width := np.size(summary["intercept"])) == 1:
        return ["Coefficient"]
    return summary.get("classes") or [f"Task {task}" for task in range(width)]


def _plots(model: Fitted) -> Iterator[Plot]:
    if hasattr(model, "path_"):
        names = [
            printable(feature_name(model, i))[:LEGEND_WIDTH] for i in range(model.n_features_in_)
        ]
        path = replace(model.path_, feature_names=np.array(names, dtype=object))
        yield _plot("Cross-validation", plots.validation_curve, model.curve_)
        yield _plot("Coefficient path", plots.coefficient_path, path, chosen=model.alpha_)
    if any(record.gap or record.stationarity for record in model.result_.history):
        yield _plot("Convergence", _convergence, model)


def _convergence(model: Fitted, ax: Axes) -> Axes:
    """On a path the gaps belong to different alphas and folds, so they have no line or slope."""
    plots.convergence(model.result_, against="passes", ax=ax)
    if hasattr(model, "path_"):
        ax.lines[0].set(linestyle="", marker=".")
        ax.legend(ax.lines[:1], ["as alphas and folds are solved"], loc="lower right")
    return ax


def _plot(title: str, draw: Callable[..., Any], subject: Any, chosen: float | None = None) -> Plot:
    figure, svg = Figure(figsize=(7.5, 4.2), layout="constrained"), BytesIO()
    # Text is left to the browser, whose fonts cover scripts that Matplotlib's do not.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        axes = draw(subject, ax=figure.subplots())
        if chosen is not None:
            axes.axvline(chosen, color="grey", linestyle=":")
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return Plot(title, b64encode(svg.getvalue()).decode())
