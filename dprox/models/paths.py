"""Solutions for a whole range of alphas."""

from dataclasses import fields
from typing import Any

from dprox import losses
from dprox.errors import InputError
from dprox.losses.base import Loss
from dprox.models.inputs import open_labelled
from dprox.models.options import Options, alpha_grid
from dprox.models.results import Path
from dprox.models.runs import Run, warn_unless_converged
from dprox.penalties.base import Penalty


def path(
    X: Any,
    y: Any = None,
    alphas: Any = 100,
    eps: float = 1e-3,
    *,
    loss: str | Loss = "squared",
    penalty: str | Penalty | None = "l1",
    sample_weight: Any = None,
    offset: Any = None,
    class_weight: Any = None,
    **options: Any,
) -> Path:
    """Fit every alpha, in shared passes over the data, and certify each solution.

    `alphas` holds the values, or their count: they then fall evenly in log, from the smallest
    alpha that keeps every penalised coefficient at zero to `eps` times that. The `options` are
    those of `GeneralizedLinearModel`, such as `l1_ratio`, `standardize`, `tol` and `memory`.
    """
    known = [field.name for field in fields(Options)]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"path has no option {unknown[0]!r}; it takes {', '.join(known)}.")
    options.setdefault("l1_ratio", None)
    chosen, loss = Options(**options), losses.resolve(loss)
    penalty, grid = chosen._build_penalty(penalty, chosen.l1_ratio), alpha_grid(alphas, eps)
    settings = chosen._settings()
    with chosen._progress(settings):
        dataset = open_labelled(X, y, sample_weight, offset, loss.classifies, chosen.memory)
        with Run(dataset, settings, loss, class_weight) as run:
            solutions = run.finish(run.fit(penalty, grid))
    warn_unless_converged(solutions.result)
    return solutions
