"""The compiled loops of `blocks`. Block b has the rows `order[starts[b] : starts[b + 1]]`."""

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.solvers.inner.quadratic import LEAST_UNIT

# Costs are counted in the multiply-adds of a sweep.
_NEWTON_OVERHEAD = 5e5
_CHOLESKY_SPEEDUP = 4
_BLOCK_OVERHEAD = 60
_FEW_EPOCHS = 50  # on a small model, which may never cost as much as a Newton step
_LARGEST_SYSTEM = 1024  # or the Hessian's own size, for which there is room


@njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def epochs(
    hessian: Array,
    x: Array,
    gradient: Array,
    order: Array,
    starts: Array,
    slopes: Array,
    knee: float,
    taper: float,
    objective: float,
    threshold: float,
    relative: float,
    max_epochs: int,
    patience: float,
) -> tuple[int, float, bool]:
    """Sweep until done, or until the sweeps have cost `patience` times a Newton step.

    Returns the epochs, the threshold and whether it was met, which are as for `Accuracy`.
    """
    width, size = x.shape
    metric, new, pulls = _metric(hessian, order, starts), np.empty(x.shape), np.empty(size)
    epoch, work = 0, 0.0
    while True:
        worst, active = 0.0, 0
        for block in range(len(slopes)):
            first, last, slope = starts[block], starts[block + 1], slopes[block]
            square = 0.0
            for a in range(first, last):
                pulls[a] = 0.0
                for k in range(width):
                    square += x[k, order[a]] ** 2
                    new[k, a] = metric[a] * x[k, order[a]] - gradient[k, order[a]]
                    pulls[a] += new[k, a] ** 2
            if last - first == 1:
                now = np.copysign(np.sqrt(square), x[0, order[first]] * new[0, first])
                pull = np.sqrt(pulls[first])
                norm = _norm_alone(now, pull, metric[first], slope, knee, taper)
            else:
                norm = _norm_of_group(pulls, metric, first, last, slope)
            violation = 0.0
            for a in range(first, last):
                share = 0.0
                if norm > 0:
                    share = norm / (pull if last - first == 1 else metric[a] * norm + slope)
                natural = np.sqrt(metric[a] * objective)
                unit = min(max(slope, LEAST_UNIT * natural), natural) if slope > 0 else natural
                for k in range(width):
                    old = x[k, order[a]]
                    new[k, a] = share * new[k, a] + 0.0 if metric[a] > 0 or slope > 0 else old
                    if metric[a] > 0 and abs(new[k, a] - old) > 1e-15 * abs(old):
                        violation += ((new[k, a] - old) * metric[a] / unit) ** 2
            worst, active = max(worst, violation), active + (last - first) * (norm > 0)
            if violation > (0.1 * threshold) ** 2 or (norm == 0 and square > 0):
                for a in range(first, last):
                    row = hessian[order[a]]
                    for k in range(width):
                        change, own = new[k, a] - x[k, order[a]], gradient[k]
                        for i in range(size):
                            own[i] += change * row[i]
                        x[k, order[a]] = new[k, a]
                work += (last - first) * width * size
        if epoch == 0:
            threshold = max(threshold, relative * np.sqrt(worst))
        epoch, work, system = epoch + 1, work + _BLOCK_OVERHEAD * size, float(active * width)
        step = _NEWTON_OVERHEAD + 8 * system**2 + system**3 / (6 * _CHOLESKY_SPEEDUP)
        crawls = work > patience * step or epoch > patience * (_FEW_EPOCHS + size)
        dear = epoch > 1 and crawls and system <= max(size, _LARGEST_SYSTEM)
        if not np.sqrt(worst) > threshold or epoch >= max_epochs or dear:
            return epoch, threshold, not np.sqrt(worst) > threshold


@njit(cache=True, nogil=True, error_model="numpy")
def _metric(hessian: Array, order: Array, starts: Array) -> Array:
    """A diagonal that lies above each block of the Hessian, whatever the columns' units."""
    metric, roots = np.zeros(len(order)), np.empty(len(order))
    for a in range(len(order)):
        roots[a] = np.sqrt(max(hessian[order[a], order[a]], 0.0))
    for block in range(len(starts) - 1):
        for a in range(starts[block], starts[block + 1]):
            for b in range(starts[block], starts[block + 1]):
                if roots[b] > 0:
                    metric[a] += abs(hessian[order[a], order[b]]) * roots[a] / roots[b]
    return metric


@njit(cache=True, nogil=True, error_model="numpy")
def _norm_alone(
    now: float, pull: float, curvature: float, slope: float, knee: float, taper: float
) -> float:
    """The minimiser of `curvature * r^2 / 2 - pull * r + penalty(r)` that is downhill of `now`."""
    if not curvature > 0:
        return 0.0
    low, high = max(pull - slope, 0.0) / curvature, pull / curvature
    if taper == 0:
        return low
    between = (pull - slope - taper * knee) / (curvature - taper)
    has_low, has_high = low <= knee, high >= knee + slope / taper
    if has_low and has_high:  # there is a maximum between them
        return high if now > between else low
    return low if has_low else high if has_high else between


@njit(cache=True, nogil=True, error_model="numpy")
def _norm_of_group(pulls: Array, metric: Array, first: int, last: int, slope: float) -> float:
    """The r with `sum(pulls / (metric * r + slope)^2) = 1`, or 0. Newton's method rises to it."""
    total = largest = 0.0
    for a in range(first, last):
        total, largest = total + pulls[a], max(largest, metric[a])
    if not (np.sqrt(total) > slope and largest > 0):
        return 0.0
    norm = (np.sqrt(total) - slope) / largest
    for _ in range(200):
        total = fall = 0.0
        for a in range(first, last):
            inverse = 1 / (metric[a] * norm + slope)
            total += pulls[a] * inverse**2
            fall += pulls[a] * inverse**3 * metric[a]
        rise = (np.sqrt(total) - 1) * total / fall
        if not rise > 1e-15 * norm:
            break
        norm += rise
    return norm


@njit(cache=True, nogil=True)
def add_curvature(
    system: Array, numbers: Array, outward: Array, across: Array, radial: Array
) -> None:
    """Add the penalty's Hessian: `radial` along each block's `outward` vector, `across` the rest.

    The system takes the vectors one after another, and `numbers` has each entry's block, sorted.
    """
    width, size = outward.shape
    first = 0
    for a in range(size):
        first = first if numbers[first] == numbers[a] else a
        b = first
        while b < size and numbers[b] == numbers[a]:
            for k in range(width):
                for m in range(width):
                    along, same = outward[k, a] * outward[m, b], a == b and k == m
                    bend = across[a] * (same - along) + radial[a] * along
                    system[k * size + a, m * size + b] += bend
            b += 1
