"""The multinomial loss in loops that run along the rows, and so in vector instructions."""

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.losses.logistic_kernel import exp_of_minus

_ROWS = 512  # at a time, so that all classes' margins stay in cache


@njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def multinomial(target: Array, slope: Array, value: Array) -> None:
    """`slope` is models x classes x rows, and brings the margins. The others are models x rows."""
    largest, others, own = np.empty(_ROWS), np.empty(_ROWS), np.empty(_ROWS)
    for model in range(len(slope)):
        for first in range(0, slope.shape[2], _ROWS):
            labels = target[model, first : first + _ROWS]
            largest[:], others[:] = -np.inf, 0.0
            for k in range(slope.shape[1]):
                line = slope[model, k, first : first + _ROWS]
                for i in range(len(line)):
                    largest[i] = max(line[i], largest[i])
            for k in range(slope.shape[1]):
                line = slope[model, k, first : first + _ROWS]
                for i in range(len(line)):
                    below = largest[i] - line[i]
                    line[i] = odds = exp_of_minus(below) + 0.0 * below  # NaN must show
                    own[i] = below if labels[i] == k else own[i]
                    others[i] += 0.0 if labels[i] == k else odds
            for i in range(len(labels)):
                # The total less one, which is exact for a row that is near certain.
                excess = (exp_of_minus(own[i]) - 1.0) + others[i]
                value[model, first + i], largest[i] = np.log1p(excess) + own[i], 1 / (1 + excess)
            for k in range(slope.shape[1]):
                line = slope[model, k, first : first + _ROWS]
                for i in range(len(line)):
                    line[i] = (-others[i] if labels[i] == k else line[i]) * largest[i]
