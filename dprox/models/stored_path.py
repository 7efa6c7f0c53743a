"""A fitted model at another alpha of its stored path."""

from copy import copy
from dataclasses import replace
from typing import TypeVar

import numpy as np

from dprox.arrays import Array
from dprox.errors import InputError
from dprox.models.fitted import Fitted
from dprox.parts import require_number

Model = TypeVar("Model", bound=Fitted)
_ROUNDING = 5e-3  # an alpha that was copied with three digits still counts as on the path


def at_alpha(model: Model, alpha: float) -> Model:
    """A copy of the model at the stored alpha that is nearest in log, with that alpha's gap."""
    require_number("alpha", alpha, closed=True)
    if not hasattr(model, "path_"):
        if abs(alpha - model.alpha_) > _ROUNDING * model.alpha_:
            raise InputError(
                f"The model was fitted at alpha {model.alpha_:.6g} alone, not at {alpha:.6g}. "
                "Only a cross-validated model stores a path."
            )
        return copy(model)
    path, moved = model.path_, copy(model)
    index = _nearest(path.alphas, alpha)
    if path.alphas[index] == model.alpha_:
        return moved
    moved.alpha_ = float(path.alphas[index])
    moved.coef_, moved.intercept_ = path.coef(index), path.intercepts[index]
    if path.classes is not None:
        moved.coef_, moved.intercept_ = np.atleast_2d(moved.coef_), np.atleast_1d(moved.intercept_)
    gap, objective = _entry(path.gaps, index), _entry(path.objectives, index)
    moved.result_ = replace(
        model.result_,
        objective=np.nan if objective is None else objective,
        gap=gap,
        stationarity=_entry(path.stationarities, index),
    )
    vars(moved)["dual_gap_"] = gap
    return moved


def _entry(values: Array | None, index: int) -> float | None:
    return None if values is None or np.isnan(values[index]) else float(values[index])


def _nearest(alphas: Array, alpha: float) -> int:
    if not alphas[-1] * (1 - _ROUNDING) <= alpha <= alphas[0] * (1 + _ROUNDING):
        raise InputError(
            f"The model's path runs from alpha {alphas[0]:.6g} down to {alphas[-1]:.6g}, "
            f"and {alpha:.6g} is outside it."
        )
    logs = np.log(np.maximum([alpha, *alphas], np.finfo(float).tiny))
    return int(np.abs(logs[1:] - logs[0]).argmin())
