"""Paths with weights, offsets and standardised columns, beside those of glmnet_values.R."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dprox
from dprox import losses
from dprox.penalties import ElasticNet

GLMNET = json.loads(Path(__file__).with_name("glmnet_values.json").read_text())
i, j = np.arange(1, 91), np.arange(1, 7)
X = j * np.sin(np.outer(i * i, j) + j) + j - 3
signal = X @ [0.6, -0.4, 0.2, 0, 0, 0.1] + np.sin(7 * i * i) / 2
amount, event = np.exp(signal), i % 4 > 0
PLAIN = ElasticNet(l1_ratio=0.7)
BOUNDED = ElasticNet(1, 0.7, [0, 1, 1, 2, 1, 1], bounds=(-0.25, [0.3, np.inf, 0, 1, 1, 1]))
CASES = {
    "gamma": (amount, "gamma", PLAIN),
    "tweedie": (amount * event, losses.Tweedie(1.3), PLAIN),
    "binomial": (np.floor(5 / (1 + np.exp(-2 * signal))) / 4, losses.Binomial(), PLAIN),
    "bounded": (np.floor(amount), "poisson", BOUNDED),
    "cox": (np.column_stack([np.ceil(4 / amount), event]), "cox", PLAIN),
}


@pytest.mark.parametrize("name", CASES)
def test_path_is_that_of_glmnet(name):
    y, loss, penalty = CASES[name]
    vectors = {"sample_weight": 1 + i % 3, "offset": np.cos(i) / 4}
    options = {"loss": loss, "penalty": penalty, "standardize": True, "tol": 1e-12}
    path = dprox.path(X, y, [0.2, 0.05, 0.01], **vectors, **options)
    expected = np.array(GLMNET[name])
    assert_allclose(path.coefs.toarray(), expected[:, -6:], atol=1e-6)
    if name != "cox":
        assert_allclose(path.intercepts, expected[:, 0], atol=1e-6)
    assert (path.gaps <= 1e-10).all()
