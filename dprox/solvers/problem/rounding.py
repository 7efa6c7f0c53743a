"""How far float64 may have moved a duality gap.

Let `d_j` be the error in column j's gradient. It moves the gap by about `|d_j * x_j|`. It can also
hide a violation of the column's threshold `t_j`. To profit from that, the column needs a partner
that cancels most of it, and the Cauchy-Schwarz inequality then limits the gain to `(d_j / t_j)^2`
times the loss. So the second largest such ratio counts: one large column alone is harmless.

The errors of different columns are taken as independent, and those of a sum as growing with the
square root of its length. These are the sizes that rounding has in practice, with room to spare,
and not its worst case.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.penalties.base import Penalty
from dprox.penalties.common import ratio_or_inf

EPSILON = float(np.finfo(np.float64).eps)
_DEPENDENT = 1e-10  # the share of a column's variance that a Gram matrix can still resolve


class Imprecise(Exception):
    """Sums in float64 cannot settle this fit, but the precise solver may."""


class Exposure(NamedTuple):
    """The second largest ratio of a column's size to its threshold, times alpha."""

    centred: float = 0.0  # with sizes about the shift, as a Gram matrix has them
    stored: float = 0.0


def over_thresholds(penalty: Penalty, sizes: Array, width: int, objective: float) -> Array:
    """Each of these gradients over the one at which its column starts to matter.

    `penalty` covers the intercept too. Unpenalised columns give infinity.
    """
    if (blocks := penalty.block_form(len(sizes) + 1)) and blocks.groups is not None:
        return ratio_or_inf(sizes * np.sqrt(width), blocks.slopes[:-1])  # not its whole group's
    slopes = np.repeat(np.append(sizes, 0.0)[:, None], width, axis=1)
    if (ratios := penalty.entry_strength(slopes)) is not None:
        opposite = penalty.entry_strength(-slopes)
        return ratios if opposite is None else np.maximum(ratios, opposite)
    if (form := penalty.coordinate_form(len(slopes))) is None:
        return np.zeros(len(sizes))
    # Under a ridge term, this gradient would gain about the whole objective.
    thresholds = np.sqrt(form.l2[:-1] * objective)
    ratios = np.divide(sizes, thresholds, out=np.full(len(sizes), np.inf), where=thresholds > 0)
    return np.where(form.lower[:-1] < form.upper[:-1], ratios, 0.0)


def second_largest(ratios: Array) -> float:
    """An unpenalised column can be the partner of the largest of the others."""
    finite = ratios[np.isfinite(ratios)]
    rank = 1 if len(finite) < len(ratios) else 2
    return float(np.partition(finite, -rank)[-rank]) if len(finite) >= rank else 0.0


def nearly_singular(gram: Array) -> bool:
    """Whether the matrix may have lost a difference between its columns."""
    lower, failed = dpotrf(gram, lower=True)
    return bool(failed or (np.diagonal(lower) ** 2 < _DEPENDENT * np.diagonal(gram)).any())


@njit(cache=True, nogil=True)
def mass(sizes: Array, x: Array) -> float:
    """The size that a margin would have if its terms did not cancel."""
    total = 0.0
    for j in range(len(sizes)):
        for k in range(x.shape[1]):
            total += (sizes[j] * x[j, k]) ** 2
    return np.sqrt(total)
