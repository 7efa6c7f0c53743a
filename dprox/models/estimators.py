"""The public estimators, and loading one from a file."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

from dprox.errors import InputError
from dprox.losses import Logistic
from dprox.losses.base import Loss
from dprox.models import generalized
from dprox.models.base import LinearModel
from dprox.models.codec import NotSavedLoss
from dprox.models.files import read_model
from dprox.models.scikit_learn import Estimator, EstimatorCV
from dprox.models.selection import CrossValidated, GivenAlpha


class Lasso(GivenAlpha, Estimator):
    """Minimises `mean((y - X @ coef - intercept)^2) / 2 + alpha * sum(|coef|)`.

    X is an array (NumPy, SciPy sparse, Dask, Zarr), a data frame, or the location of a store.
    The fit ends when `dual_gap_`, a proved bound on the objective's error, is at most `tol` times
    the objective of the intercept-only model. A 2-D `y` fits one task per column.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class ElasticNet(GivenAlpha, Estimator):
    """`Lasso` with the penalty `l1_ratio * sum(|coef|) + (1 - l1_ratio) * sum(coef^2) / 2`."""

    l1_ratio: Any = 0.5


class LassoCV(CrossValidated, EstimatorCV):
    """`Lasso` with alpha chosen by cross-validation; all alphas and folds share their passes.

    `cv` is a number of folds (by default 5), a scikit-learn splitter, splits, or a label per row.
    `fit(..., groups=)` keeps groups of rows within one fold. `scoring` names a validation score.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class ElasticNetCV(CrossValidated, EstimatorCV):
    """`ElasticNet` with alpha, and `l1_ratio` if it is a list, chosen as in `LassoCV`."""

    l1_ratio: Any = 0.5


@dataclass(kw_only=True, eq=False, repr=False)
class _LogisticModel(LinearModel):
    class_weight: Any = None
    penalty = "l1"  # tells SelectFromModel to keep every non-zero coefficient

    def _loss(self) -> Loss:
        return Logistic()


@dataclass(eq=False, repr=False)
class SparseLogisticRegression(_LogisticModel, GivenAlpha, Estimator):
    """Minimises the mean log loss plus `alpha * sum(|coef|)`; multinomial beyond two classes.

    scikit-learn's `C` is `1 / (alpha * n_samples)`. The other options are those of `Lasso`.
    """

    # At alpha = 1 every coefficient of a standardised column would be zero.
    alpha: float = 0.01


@dataclass(kw_only=True, eq=False, repr=False)
class SparseLogisticRegressionCV(_LogisticModel, CrossValidated, EstimatorCV):
    """`SparseLogisticRegression` with alpha chosen as in `LassoCV`, by default on log loss."""


class GeneralizedLinearModel(generalized.GeneralizedLinearModel, Estimator):
    """Minimises `mean(loss(y, X @ coef + intercept + offset)) + alpha * penalty(coef)`.

    `loss` and `penalty` are names or objects from `dprox.losses` and `dprox.penalties`, or your
    own. By default it is the Lasso, or the elastic net if `l1_ratio` is given. A loss for
    classes makes the model a classifier. The other options are those of `Lasso`.
    """


class GeneralizedLinearModelCV(generalized.GeneralizedLinearModelCV, EstimatorCV):
    """`GeneralizedLinearModel` with alpha chosen as in `LassoCV`, by default on the loss."""


# Taken now, while no user's class can be among them.
_KINDS = [*Estimator.__subclasses__(), *EstimatorCV.__subclasses__()]
_BY_NAME = {kind.__name__: kind for kind in _KINDS if kind is not EstimatorCV}


def load(path: str | PathLike[str], loss: Loss | None = None) -> Estimator:
    """The estimator in a model file. If it was fitted with a loss of your own, pass that too."""
    model = read_model(path, lambda name, options: _BY_NAME[name](**options))
    return model if loss is None else _with_loss(model, loss)


def _with_loss(model: Estimator, loss: Loss) -> Estimator:
    saved = model.loss_
    expected = saved.name if isinstance(saved, NotSavedLoss) else type(saved).__name__
    if type(loss).__name__ != expected:
        raise InputError(f"The model's loss is {expected!r}, not {type(loss).__name__!r}.")
    model.loss_ = loss
    return model.set_params(loss=loss) if hasattr(model, "loss") else model
