"""Iterations, the run loop, working sets and the certificate."""

from collections.abc import Callable
from functools import partial

from dprox import steps
from dprox.parameters import choose
from dprox.solvers.fista import Fista
from dprox.solvers.method import Method
from dprox.solvers.stochastic import SGD, SVRG
from dprox.solvers.subgradient import Subgradient

__all__ = ["BY_NAME", "SGD", "SVRG", "Fista", "Method", "Subgradient", "resolve"]

BY_NAME: dict[str, Callable[[], Method]] = {
    "fista": Fista,
    "ista": partial(Fista, momentum=steps.NoMomentum()),
    "subgradient": Subgradient,
    "sgd": SGD,
    "adagrad": partial(SGD, adaptive=steps.AdaGrad()),
    "rmsprop": partial(SGD, adaptive=steps.RMSProp()),
    "adam": partial(SGD, adaptive=steps.Adam()),
    "amsgrad": partial(SGD, adaptive=steps.AMSGrad()),
    "svrg": SVRG,
}


def resolve(method: str | Method) -> Method:
    """The method itself, or the one of this name with its default options."""
    return choose("method", method, Method, BY_NAME)
