"""Solutions for a whole range of alphas."""

from dataclasses import fields
from typing import Unpack

from numpy.typing import ArrayLike

from dprox import losses
from dprox.errors import InputError
from dprox.hints import ClassWeight, Data, PerRow
from dprox.losses.base import Loss
from dprox.models.docstrings import with_parameters
from dprox.models.fitting.options import ALPHAS, EPS, FitKeywords, FitOptions, alpha_grid
from dprox.models.fitting.runs import Run, warn_unless_converged
from dprox.models.inputs import open_labelled
from dprox.models.results import Path
from dprox.penalties.base import Penalty


@with_parameters
def path(
    X: Data,
    y: PerRow | None = None,
    alphas: int | ArrayLike = ALPHAS,
    eps: float = EPS,
    *,
    loss: str | Loss = "squared",
    penalty: str | Penalty | None = "l1",
    sample_weight: PerRow | None = None,
    offset: PerRow | None = None,
    class_weight: ClassWeight | None = None,
    **options: Unpack[FitKeywords],
) -> Path:
    """Fit every alpha, in shared passes over the data, and certify each solution.

    The problem is that of `GeneralizedLinearModel`.

    $parameters

    Returns
    -------
    dprox.models.results.Path
        The `alphas` in decreasing order, with their `coefs`, `intercepts` and `gaps`.

    Examples
    --------
    $diabetes
    >>> path = dprox.path(X, y, alphas=20, standardize=True)
    >>> path.coefs.shape
    (20, 10)
    >>> path.coef(1).nonzero()[0]  # the first columns to enter
    array([2, 8])
    """
    known = [field.name for field in fields(FitOptions)]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"path has no option {unknown[0]!r}; it takes {', '.join(known)}.")
    options.setdefault("l1_ratio", None)
    chosen, loss = FitOptions(**options), losses.resolve(loss)
    penalty, grid = chosen._build_penalty(penalty, chosen.l1_ratio), alpha_grid(alphas, eps)
    settings = chosen._settings()
    with chosen._progress(settings):
        dataset = open_labelled(X, y, sample_weight, offset, loss.classifies, chosen.memory)
        with Run(dataset, settings, loss, class_weight) as run:
            solutions = run.finish(run.fit(penalty, grid))
    warn_unless_converged(solutions.result)
    return solutions
