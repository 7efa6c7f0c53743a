"""Logistic and multinomial loss with the Lasso or the elastic net."""

from dataclasses import dataclass
from typing import Any

from dprox.losses import Logistic
from dprox.losses.base import Loss
from dprox.models.base import LinearModel
from dprox.models.selection import CrossValidated, GivenAlpha


@dataclass(kw_only=True, eq=False, repr=False)
class _LogisticModel(LinearModel):
    class_weight: Any = None
    penalty = "l1"  # tells SelectFromModel to keep every non-zero coefficient

    def _loss(self) -> Loss:
        return Logistic()


@dataclass(eq=False, repr=False)
class SparseLogisticRegression(_LogisticModel, GivenAlpha):
    """Minimises the mean log loss plus `alpha * sum(|coef|)`; multinomial beyond two classes.

    scikit-learn's `C` is `1 / (alpha * n_samples)`. The other options are those of `Lasso`.
    """

    # At alpha = 1 every coefficient of a standardised column would be zero.
    alpha: float = 0.01


@dataclass(kw_only=True, eq=False, repr=False)
class SparseLogisticRegressionCV(_LogisticModel, CrossValidated):
    """`SparseLogisticRegression` with alpha chosen as in `LassoCV`, by default on log loss."""
