"""The backtracking rule that proximal Newton steps share, wherever their columns are held."""

SHORT = 0.2  # of the step that the model proposed: a sign that the model needs damping
SHORTEST = 1e-30  # the length at which a search gives up
ROUNDING = 1e-14  # of an objective
LONG_SUM = 1e4  # how much worse a sum over millions of rows may round


def descends_enough(rise: float, length: float, slope: float, noise: float) -> bool:
    """Armijo's condition, with room for the objective's rounding error."""
    return rise <= 1e-4 * length * slope + noise


def shortened(rise: float, length: float, slope: float) -> float:
    """The next length to try: the lowest point of the parabola through both ends, within limits."""
    best = -slope * length / (2 * (rise - slope * length))
    return length * (min(best, 0.5) if best > 0.05 else 0.05)
