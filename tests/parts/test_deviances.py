"""Gamma, Tweedie and binomial losses, against scikit-learn and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, rel_entr
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

import dprox
from dprox import InputError, check_gradient
from dprox.losses import Binomial, Gamma, Poisson, Tweedie

EVERY = [Poisson(), Gamma(), Binomial(), Tweedie(1), Tweedie(1.3), Tweedie(2)]


def rows(loss, seed=0):
    rng = np.random.default_rng(seed)
    target = np.append([0, 1], rng.random(10) if loss == Binomial() else rng.gamma(1, 3, 10))
    target = target[loss.accepts(target), None]
    return target, 2 * rng.normal(size=(len(target), 2))


@pytest.mark.parametrize("loss", EVERY, ids=str)
@given(seed=st.integers(0, 2**16))
def test_derivatives_match_finite_differences(loss, seed):
    y, margin = rows(loss, seed)
    assert check_gradient(lambda m: (loss.value(y, m).sum(), loss.derivative(y, m)), margin) < 1e-5
    rise = loss.derivative(y, margin + 1e-5) - loss.derivative(y, margin - 1e-5)
    assert_allclose(loss.curvature(y, margin), rise / 2e-5, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("power", [1, 1.01, 1.5, 1.99, 2])
def test_tweedie_loss_is_half_the_deviance(power):
    y, margin = rows(loss := Tweedie(power))
    expected = mean_tweedie_deviance(y[:, 0], np.exp(margin[:, 0]), power=power)
    assert 2 * loss.value(y, margin)[:, 0].mean() == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(("power", "limit"), [(1 + 1e-12, Poisson()), (2 - 1e-12, Gamma())])
def test_a_power_near_its_limit_loses_no_digits(power, limit):
    y, margin = rows(limit)
    assert_allclose(Tweedie(power).value(y, margin), limit.value(y, margin), rtol=1e-10)


def test_binomial_loss_is_the_relative_entropy():
    y, margin = rows(Binomial())
    expected = rel_entr(y, expit(margin)) + rel_entr(1 - y, expit(-margin))
    assert_allclose(Binomial().value(y, margin), expected, atol=1e-14)


@pytest.mark.parametrize("loss", EVERY, ids=str)
@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_huge_margins_give_no_nan(loss):
    y, margin = rows(loss)
    value, slope = loss.value_and_derivative(y, 1e4 * margin)
    assert (value >= 0).all() and (loss.curvature(y, 1e4 * margin) >= 0).all()
    assert not np.isnan(slope).any()


@pytest.mark.parametrize(("power", "unit"), [(1.6, 1e-6), (2, 1e9)])
def test_a_saved_ridge_fit_is_that_of_scikit_learn_in_any_unit(power, unit, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    y = rng.gamma(2, np.exp(X[:, 0])) * (rng.random(200) < 0.6 if power < 2 else 1)
    expected = TweedieRegressor(power=power, alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(
        X, y
    )
    options = {"loss": Tweedie(power), "penalty": "ridge", "tol": 1e-13}
    model = dprox.GeneralizedLinearModel(0.1 * unit ** (2 - power), **options).fit(X, unit * y)
    model.save(tmp_path / "model")
    loaded = dprox.load(tmp_path / "model")
    assert loaded.loss_ == Tweedie(power)
    assert_allclose(loaded.predict(X), unit * expected.predict(X), rtol=1e-5)


@pytest.mark.parametrize(
    ("loss", "bad", "message"),
    [("gamma", 0, "positive"), ("tweedie", -1, "non-negative"), ("binomial", 1.5, "proportions")],
)
def test_bad_targets_are_refused(loss, bad, message):
    with pytest.raises(InputError, match=f"y must hold {message}.* row 1"):
        dprox.GeneralizedLinearModel(loss=loss).fit(np.eye(3), [0.5, bad, 1])


@pytest.mark.parametrize("power", [0, 0.5, 3])
def test_powers_without_a_convex_loss_are_refused(power):
    with pytest.raises(InputError, match=r"power must be a number in \[1, 2\]"):
        Tweedie(power)
