import numpy as np
import pytest

from dprox.tiles import extrapolation
from dprox.tiles.quadratic_model import Model


@pytest.mark.parametrize("move", [np.nan, np.inf])
def test_an_overflowed_move_of_the_intercept_is_refused(move):
    """Run as Python, which checks each index: the intercept has no line to read."""
    x, margins, ones = np.zeros((1, 2)), np.zeros((1, 5), np.float32), np.ones((1, 2))
    form = np.array([[0.1, 0], [0, 0], [-np.inf, -np.inf], [np.inf, np.inf]])
    model = Model(
        np.arange(1), np.zeros(1), np.ones(1), np.zeros((1, 1)), ones, ones, form, ones[0]
    )
    history = extrapolation.History.empty(1, x, margins)
    history.moves[-1] = [0, move]
    rise = extrapolation.clip.py_func(None, model, None, history, 1, x, margins, margins.copy())
    assert rise == np.inf
