"""The loops of the Cox loss. Rows may come in any order, since each names its period.

Every exponential is taken relative to the largest margin in its risk set. So no sum overflows or
vanishes, even if an outlier has a margin in the thousands.
"""

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit

_kernel = njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")


@_kernel
def lower(
    margins: Array, weight: Array, event_weight: Array, period: Array, n_periods: int
) -> tuple[Array, Array, Array]:
    """Each margin less the top of its last risk set, those tops, and the events' weighted margins.

    A row without weight may have any margin, and gets 0.
    """
    tops, observed = np.full(n_periods, -np.inf), np.zeros(n_periods)
    lowered = np.empty(len(margins))
    for i in range(len(margins)):
        tops[period[i]] = max(tops[period[i]], margins[i] if weight[i] > 0 else -np.inf)
    for k in range(n_periods - 2, -1, -1):
        tops[k] = max(tops[k], tops[k + 1])
    for i in range(len(margins)):
        lowered[i] = margins[i] - tops[period[i]] if weight[i] > 0 else 0.0
        observed[period[i]] += event_weight[i] * lowered[i]
    return lowered, tops, observed


@_kernel
def sum_risk_sets(risks: Array, weight: Array, period: Array, tops: Array) -> tuple[Array, Array]:
    """Each risk set's sum, relative to its top, and the share of that which lasts to the next.

    The risks are weighted in place. An empty set has the sum 1.
    """
    sums, lasting, later = np.zeros(len(tops)), np.zeros(len(tops)), 0.0
    for i in range(len(risks)):
        risks[i] *= weight[i]
        sums[period[i]] += risks[i]
    for k in range(len(tops) - 1, -1, -1):
        if later > 0 and tops[k] > tops[k + 1]:
            later *= np.exp(tops[k + 1] - tops[k])
        lasting[k], later = later, later + sums[k]
        sums[k] = 1.0 if later == 0 else later
    for k in range(len(tops)):
        lasting[k] /= sums[k]
    return sums, lasting


@_kernel
def expected_events(
    risks: Array, period: Array, sums: Array, lasting: Array, events: Array
) -> tuple[Array, Array]:
    """The events expected of each row, and of each risk set up to its period.

    The risks become shares of their sums, in place.
    """
    of_rows, of_sets, carried = np.empty(len(risks)), np.empty(len(sums)), 0.0
    for k in range(len(sums)):
        of_sets[k] = events[k] + carried
        carried = lasting[k] * of_sets[k]
    for i in range(len(risks)):
        risks[i] /= sums[period[i]]
        of_rows[i] = risks[i] * of_sets[period[i]]
    return of_rows, of_sets


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def differences(
    expected: Array, event_weight: Array, weight: Array, out: Array
) -> tuple[float, float, float]:
    """Write the loss's gradient. Returns its total, and the 2- and 16-norms of the rows' slopes."""
    total = squares = high = 0.0
    for i in range(len(out)):
        out[i] = expected[i] - event_weight[i]
        square = (out[i] / weight[i]) ** 2 if weight[i] > 0 else 0.0
        total, squares = total + out[i], squares + weight[i] * square
        high += weight[i] * ((square * square) ** 2) ** 2
    return total, squares**0.5, high ** (1 / 16)
