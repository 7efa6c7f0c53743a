"""The public estimators, and loading one from a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from dprox.docstrings import documented
from dprox.errors import InputError
from dprox.hints import ClassWeight
from dprox.losses import Logistic
from dprox.losses.base import Loss
from dprox.models.base import LinearModel
from dprox.models.docstrings import with_parameters
from dprox.models.files.archive import read_model
from dprox.models.files.codec import NotSavedLoss
from dprox.models.scikit_learn import Estimator, EstimatorCV
from dprox.models.selection import BaseGLM, BaseGLMCV, CrossValidated, GivenAlpha


@with_parameters
@dataclass(eq=False, repr=False)
class Lasso(GivenAlpha, Estimator):
    """Minimises `mean((y - X @ coef - intercept)^2) / 2 + alpha * sum(|coef|)`.

    The data may be larger than memory: see `fit`. With a Dask client, the fit runs on its workers.
    It ends when `dual_gap_`, a proved bound on the objective's error, is at most `tol` times the
    objective of the intercept alone.

    $parameters

    $attributes

    Examples
    --------
    $diabetes
    >>> model = dprox.Lasso(alpha=1.0).fit(X, y)
    >>> model.coef_.nonzero()[0]
    array([2, 3, 8])
    >>> model.predict(X[:2]).round()
    array([181., 112.])
    """


@with_parameters
@dataclass(kw_only=True, eq=False, repr=False)
class ElasticNet(GivenAlpha, Estimator):
    """`Lasso` with the penalty `l1_ratio * sum(|coef|) + (1 - l1_ratio) * sum(coef^2) / 2`.

    $parameters

    $attributes

    Examples
    --------
    $diabetes
    >>> dprox.ElasticNet(alpha=0.01, l1_ratio=0.9).fit(X, y).result_.converged
    True
    """

    l1_ratio: float = 0.5


@with_parameters
@dataclass(eq=False, repr=False)
class LassoCV(CrossValidated, EstimatorCV):
    """`Lasso` with alpha chosen by cross-validation; all alphas and folds share their passes.

    $parameters

    $attributes

    Examples
    --------
    $diabetes
    >>> model = dprox.LassoCV(standardize=True).fit(X, y)
    >>> round(model.score(X, y), 1)
    0.5
    >>> sparser = model.at(10 * model.alpha_)  # reads no data
    """


@with_parameters
@dataclass(kw_only=True, eq=False, repr=False)
class ElasticNetCV(CrossValidated, EstimatorCV):
    """`ElasticNet` with alpha, and `l1_ratio` if it is a list, chosen as in `LassoCV`.

    $parameters

    $attributes

    Examples
    --------
    $diabetes
    >>> dprox.ElasticNetCV(l1_ratio=[0.5, 0.9], alphas=20).fit(X, y).l1_ratio_ in (0.5, 0.9)
    True
    """

    l1_ratio: float | Sequence[float] = 0.5


@dataclass(kw_only=True, eq=False, repr=False)
class _LogisticModel(LinearModel):
    class_weight: ClassWeight | None = None
    penalty = "l1"  # tells SelectFromModel to keep every non-zero coefficient

    def _loss(self) -> Loss:
        return Logistic()


@with_parameters
@dataclass(eq=False, repr=False)
class SparseLogisticRegression(_LogisticModel, GivenAlpha, Estimator):
    """Minimises the mean log loss plus `alpha * sum(|coef|)`; multinomial beyond two classes.

    scikit-learn's `C` is `1 / (alpha * n_samples)`.

    $parameters

    $attributes

    Examples
    --------
    $iris
    >>> model = dprox.SparseLogisticRegression(alpha=0.05).fit(X, y)
    >>> model.coef_.shape, model.predict_proba(X).shape
    ((3, 4), (150, 3))
    """

    # At alpha = 1 every coefficient of a standardised column would be zero.
    alpha: float = 0.01


@with_parameters
@dataclass(kw_only=True, eq=False, repr=False)
class SparseLogisticRegressionCV(_LogisticModel, CrossValidated, EstimatorCV):
    """`SparseLogisticRegression` with alpha chosen as in `LassoCV`, by default on log loss.

    $parameters

    $attributes

    Examples
    --------
    $iris
    >>> model = dprox.SparseLogisticRegressionCV(alphas=10, scoring="roc_auc").fit(X, y == 2)
    >>> model.predict(X[[0, -1]])
    array([False,  True])
    """


@with_parameters
@dataclass(eq=False, repr=False)
class GeneralizedLinearModel(BaseGLM, Estimator):
    """Minimises `mean(loss(y, X @ coef + intercept + offset)) + alpha * penalty(coef)`.

    `loss` and `penalty` are names or objects from `dprox.losses` and `dprox.penalties`, or your
    own. By default it is the Lasso, or the elastic net if `l1_ratio` is given. A loss for
    classes makes the model a classifier.

    $parameters

    $attributes

    Examples
    --------
    $diabetes
    >>> penalty = dprox.penalties.GroupL1([[0, 1], [2, 3], [4, 5, 6, 7, 8, 9]])
    >>> model = dprox.GeneralizedLinearModel(0.5, loss="poisson", penalty=penalty).fit(X, y)
    >>> model.coef_[:2]
    array([0., 0.])
    """


@with_parameters
@dataclass(eq=False, repr=False)
class GeneralizedLinearModelCV(BaseGLMCV, EstimatorCV):
    """`GeneralizedLinearModel` with alpha chosen as in `LassoCV`, by default on the loss.

    $parameters

    $attributes

    Examples
    --------
    $diabetes
    >>> dprox.GeneralizedLinearModelCV(loss="poisson", alphas=10).fit(X, y).result_.converged
    True
    """


# Taken now, while no user's class can be among them.
_KINDS = [*Estimator.__subclasses__(), *EstimatorCV.__subclasses__()]
_BY_NAME = {kind.__name__: kind for kind in _KINDS if kind is not EstimatorCV}


@documented
def load(path: str | PathLike[str], loss: Loss | None = None) -> Estimator | Any:
    """The estimator in a model file. Reading one runs no code from it.

    Parameters
    ----------
    path : path
        A file from an estimator's `save`, or from `dprox fit`.
    loss : dprox.losses.Loss, optional
        If the model was fitted with a loss of your own, that loss.

    Returns
    -------
    Estimator
        Of the class that was saved, and fitted. For a file of several traits, a dict of them by
        name.

    Examples
    --------
    $diabetes
    >>> dprox.Lasso(alpha=0.5).fit(X, y).save("model.dprox")
    >>> dprox.load("model.dprox").alpha_
    0.5
    """
    model = read_model(path, lambda name, options: _BY_NAME[name](**options))
    if isinstance(model, dict) and loss is not None:
        raise InputError("loss is for a file of one model; set `loss_` of each trait's yourself.")
    return model if loss is None else _with_loss(model, loss)


def _with_loss(model: Estimator, loss: Loss) -> Estimator:
    saved = model.loss_
    expected = saved.name if isinstance(saved, NotSavedLoss) else type(saved).__name__
    if type(loss).__name__ != expected:
        raise InputError(f"The model's loss is {expected!r}, not {type(loss).__name__!r}.")
    model.loss_ = loss
    return model.set_params(loss=loss) if hasattr(model, "loss") else model
