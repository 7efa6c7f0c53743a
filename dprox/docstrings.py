"""Text that several public docstrings share. A docstring marks its place with `$name`."""

from collections.abc import Callable
from inspect import Parameter, cleandoc, isfunction, signature
from string import Template
from typing import Any, TypeVar

Documented = TypeVar("Documented", bound=Callable[..., Any])

_SHARED = {
    "strength": """
        strength : float, default 1.0
            The size of the penalty. An estimator's `alpha` multiplies it.
        """,
    "elastic_net_options": """
        factors : array-like or dict, optional
            A multiplier for each column, in order or by name. 0 leaves a column unpenalised, and
            infinity excludes it.
        positive : bool, default False
            Whether to hold the coefficients at zero or above.
        bounds : (lower, upper), optional
            Limits on the coefficients, in the data's own units even if its columns are
            standardised. Each is None, a number or one per column, with `lower <= 0 <= upper`.
        """,
    "margin": """
        Here y is a row's target, and m its margin: `x @ coef + intercept + offset`.
        """,
    "table_options": """
        columns, drop : str or list of str, optional
            The features, if not all other columns are; and columns to leave out.
        categorical : str or list of str, optional
            Columns to one-hot encode whatever they hold. Text columns are, unasked; dates
            otherwise become days since 1970.
        min_count : int, default 1
            Pool the levels that have fewer rows.
        date_parts : str or list of str, optional
            Date columns whose month, weekday and hour are features too.
        interact : str or list, optional
            Pairs of features, as "a:b" or ("a", "b"), whose products are features too.
        float32 : bool, default False
            Round the features to float32.
        """,
    "missing_rule": """
        missing : {"refuse", "drop", "mean"}, default "refuse"
            Refuse missing values, drop their rows, or fill features with their mean.
        """,
    "stochastic_options": """
        step : float, optional
            The first step; by default 1/L, as one batch sees it.
        batch : int, default 1
            The blocks of rows in a batch.
        """,
    "adam_options": """
        decay : float, default 0.999
            The share of the average of squares that each step keeps.
        momentum : float, default 0.9
            Likewise, of the average of gradients.
        """,
    "axes": """
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, on a new figure.
        """,
    "returns_axes": """
        Returns
        -------
        matplotlib.axes.Axes
        """,
    "diabetes": """
        >>> import dprox
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        """,
    "iris": """
        >>> import dprox
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        """,
    "flats": """
        >>> import dprox
        >>> import pandas as pd
        >>> flats = pd.DataFrame({"area": [40, 62, 55, 80], "town": ["Ayr", "Bath"] * 2})
        >>> flats["rent"] = [500, 910, 640, 1100]
        """,
    "numpy": """
        >>> import dprox
        >>> import numpy as np
        """,
    "bowl": """
        >>> import dprox
        >>> def bowl(x):  # its value and gradient
        ...     return ((x - [3, 0.5]) ** 2).sum() / 2, x - [3, 0.5]
        """,
}


def documented(target: Documented, **texts: str) -> Documented:
    """Fill in the docstring of a class or function, from the shared texts and from these."""
    if target.__doc__:  # `python -OO` removes docstrings
        cleaned = {name: cleandoc(text) for name, text in (_SHARED | texts).items()}
        target.__doc__ = Template(cleandoc(target.__doc__)).substitute(cleaned)
    _hide_annotations(target.__init__ if isinstance(target, type) else target)  # type: ignore[misc]
    return target


def _hide_annotations(function: Any) -> None:
    """`help` would spell out each `ArrayLike` over several lines. The docstring has the types."""
    if isfunction(function):
        typed, empty = signature(function), Parameter.empty
        plain = [parameter.replace(annotation=empty) for parameter in typed.parameters.values()]
        vars(function)["__signature__"] = typed.replace(parameters=plain, return_annotation=empty)
