"""Any loss with any penalty: the models that the command line fits."""

from collections.abc import Sequence
from dataclasses import dataclass

from dprox import losses
from dprox.hints import ClassWeight
from dprox.losses.base import Loss
from dprox.models.base import LinearModel
from dprox.models.selection import CrossValidated, GivenAlpha
from dprox.penalties.base import Penalty


@dataclass(kw_only=True, eq=False, repr=False)
class _GeneralizedModel(LinearModel):
    loss: str | Loss = "squared"
    penalty: str | Penalty | None = "l1"
    l1_ratio: float | Sequence[float] | None = None
    class_weight: ClassWeight | None = None

    def _loss(self) -> Loss:
        return losses.resolve(self.loss)


@dataclass(eq=False, repr=False)
class GeneralizedLinearModel(_GeneralizedModel, GivenAlpha):
    """The estimator of this name, without scikit-learn's interface."""


@dataclass(kw_only=True, eq=False, repr=False)
class GeneralizedLinearModelCV(_GeneralizedModel, CrossValidated):
    """The estimator of this name, without scikit-learn's interface."""
