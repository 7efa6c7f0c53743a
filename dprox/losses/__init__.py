"""Losses: convex functions of one row's margin."""

from dprox.losses.base import Loss
from dprox.losses.classification import Logistic, Multinomial
from dprox.losses.cox import Cox
from dprox.losses.deviances import Binomial, Gamma, Poisson, Tweedie
from dprox.losses.kinked import Absolute, Hinge, Quantile
from dprox.losses.regression import Huber, Squared
from dprox.parameters import choose

__all__ = [
    "BY_NAME",
    "Absolute",
    "Binomial",
    "Cox",
    "Gamma",
    "Hinge",
    "Huber",
    "Logistic",
    "Loss",
    "Multinomial",
    "Poisson",
    "Quantile",
    "Squared",
    "Tweedie",
    "resolve",
]

BY_NAME: dict[str, type[Loss]] = {
    "squared": Squared,
    "logistic": Logistic,
    "multinomial": Multinomial,
    "poisson": Poisson,
    "gamma": Gamma,
    "tweedie": Tweedie,
    "binomial": Binomial,
    "cox": Cox,
    "huber": Huber,
    "hinge": Hinge,
    "absolute": Absolute,
    "quantile": Quantile,
}


def resolve(loss: str | Loss) -> Loss:
    """The loss itself, or the one of this name with its default parameters."""
    return choose("loss", loss, Loss, BY_NAME)
