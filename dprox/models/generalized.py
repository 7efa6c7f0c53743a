"""Any loss with any penalty."""

from dataclasses import dataclass
from typing import Any

from dprox import losses
from dprox.losses.base import Loss
from dprox.models.base import LinearModel
from dprox.models.selection import CrossValidated, GivenAlpha
from dprox.penalties.base import Penalty


@dataclass(kw_only=True, eq=False, repr=False)
class _GeneralizedModel(LinearModel):
    loss: str | Loss = "squared"
    penalty: str | Penalty | None = "l1"
    l1_ratio: Any = None
    class_weight: Any = None

    def _loss(self) -> Loss:
        return losses.resolve(self.loss)


@dataclass(eq=False, repr=False)
class GeneralizedLinearModel(_GeneralizedModel, GivenAlpha):
    """Minimises `mean(loss(y, X @ coef + intercept + offset)) + alpha * penalty(coef)`.

    `loss` and `penalty` are names or objects from `dprox.losses` and `dprox.penalties`, or your
    own. By default it is the Lasso, or the elastic net if `l1_ratio` is given. A loss for
    classes makes the model a classifier. The other options are those of `Lasso`.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class GeneralizedLinearModelCV(_GeneralizedModel, CrossValidated):
    """`GeneralizedLinearModel` with alpha chosen as in `LassoCV`, by default on the loss."""
