"""The part of a Cox model's curvature that couples the rows, applied in linear time.

The Hessian in the margins is a diagonal less the sum over periods of `events * outer(p, p)`, where
p holds each row's share of the period's risk set. Each risk set contains the next.
"""

from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.tiles.intrinsics import kernel, ordered_inner_kernel


class RiskCoupling(NamedTuple):
    """The fields are those of `losses.cox.Risks`, and all are empty for any other loss."""

    period: Array
    share: Array
    events: Array
    lasting: Array
    scratch: Array  # for each period


UNCOUPLED = RiskCoupling(np.empty(0, np.uint32), *np.empty((4, 0)))


@ordered_inner_kernel
def subtract_coupling(risks: RiskCoupling, vector: Array, out: Array) -> None:
    """Take the product of that sum with the vector from `out`."""
    period, share, events, lasting, sums = risks
    for k in range(len(sums)):
        sums[k] = 0.0
    for i in range(len(period)):
        sums[period[i]] += share[i] * vector[i]
    mean = carried = 0.0
    for k in range(len(sums) - 1, -1, -1):  # the vector's mean over each risk set
        mean = sums[k] + lasting[k] * mean
        sums[k] = events[k] * mean
    for k in range(len(sums)):
        sums[k] += carried
        carried = lasting[k] * sums[k]
    for i in range(len(period)):
        out[i] -= share[i] * sums[period[i]]


@kernel
def centre_on_risk_sets(risks: RiskCoupling, vectors: Array) -> None:
    """Shift each period's entries in place, so that the diagonal part alone gives the Hessian.

    The variance over a risk set is that within the period's own rows, plus a term for how far their
    mean is from that of the later rows, plus a share of the later rows' variance.
    """
    period, share, _, lasting, centres = risks
    roots = np.sqrt(lasting)
    for vector in vectors:
        centres[:], later = 0.0, 0.0
        for i in range(len(period)):
            centres[period[i]] += share[i] * vector[i]
        for k in range(len(centres) - 1, -1, -1):
            own = centres[k]
            centres[k] = own / (1 + roots[k]) + roots[k] * later
            later = own + lasting[k] * later
        for i in range(len(period)):
            vector[i] -= centres[period[i]]
