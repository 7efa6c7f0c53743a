"""Squared loss with the Lasso or the elastic net."""

from dataclasses import dataclass
from typing import Any

from dprox.models.selection import CrossValidated, GivenAlpha


class Lasso(GivenAlpha):
    """Minimises `mean((y - X @ coef - intercept)^2) / 2 + alpha * sum(|coef|)`.

    X is an array (NumPy, SciPy sparse, Dask, Zarr), a data frame, or the location of a store.
    The fit ends when `dual_gap_`, a proved bound on the objective's error, is at most `tol` times
    the objective of the intercept-only model. A 2-D `y` fits one task per column.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class ElasticNet(GivenAlpha):
    """`Lasso` with the penalty `l1_ratio * sum(|coef|) + (1 - l1_ratio) * sum(coef^2) / 2`."""

    l1_ratio: Any = 0.5


class LassoCV(CrossValidated):
    """`Lasso` with alpha chosen by cross-validation; all alphas and folds share their passes.

    `cv` is a number of folds (by default 5), a scikit-learn splitter, splits, or a label per row.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class ElasticNetCV(CrossValidated):
    """`ElasticNet` with alpha, and `l1_ratio` if it is a list, chosen as in `LassoCV`."""

    l1_ratio: Any = 0.5
