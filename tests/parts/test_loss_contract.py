import pickle

import cvxpy as cp
import numpy as np
import pytest
from convex_oracle import KINKED_LOSSES, LOSSES, row_losses
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dprox import InputError, check_gradient, losses

SMOOTHED = {f"{name}-smoothed": loss.smoothed(0.8) for name, loss in KINKED_LOSSES.items()}
SMOOTHED["huber-smoothed"] = LOSSES["huber"].smoothed(0.8)
every_loss = pytest.mark.parametrize("loss", (LOSSES | SMOOTHED).values(), ids=LOSSES | SMOOTHED)


def rows(loss, seed=0, shape=(8, 2)):
    """Targets and margins, shaped as in a sweep: rows x alphas x classes."""
    rng = np.random.default_rng(seed)
    levels = 2 if loss.classifies and not loss.coupled else 3
    target = rng.integers(levels, size=(shape[0], 1, 1)).astype(float)
    return target, rng.normal(size=(*shape, 3 if loss.coupled else 1)) * 2


@every_loss
@given(seed=st.integers(0, 2**16))
def test_derivative_matches_finite_differences(loss, seed):
    target, margin = rows(loss, seed, (3, 2))

    def fun(m):
        return loss.value(target, m).sum(), loss.derivative(target, m)

    assert check_gradient(fun, margin) < 1e-5


@every_loss
def test_curvature_matches_finite_differences(loss):
    target, margin = rows(loss)
    along = np.random.default_rng(1).normal(size=margin.shape)

    def fun(m):
        curvature = loss.curvature(target, m)
        bend = (curvature @ along[..., None])[..., 0] if loss.coupled else curvature * along
        return np.vdot(loss.derivative(target, m), along), bend

    assert check_gradient(fun, margin) < 1e-5


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_value_matches_cvxpy(loss):
    target, margin = rows(loss)
    expected = row_losses(loss, target.ravel(), cp.Constant(margin[:, 0])).value
    assert_allclose(loss.value(target, margin)[:, 0, 0], expected, atol=1e-12)


@every_loss
def test_infimum_is_zero(loss):
    target, _ = rows(loss)
    candidates = np.array([-50, 0, np.log(2), 1, 2, 50])[None, :, None]
    margin = 50 * np.eye(3)[None] if loss.coupled else candidates
    assert_allclose(loss.value(target, margin.repeat(8, 0)).min(axis=1), 0, atol=1e-15)


@every_loss
@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_huge_margins_give_no_nan_and_change_no_input(loss):
    target, margin = rows(loss, shape=(40, 2))
    margin *= 1e3
    target.flags.writeable = margin.flags.writeable = False
    results = *loss.value_and_derivative(target, margin), loss.curvature(target, margin)
    for result in (*results, loss.mean(margin)):
        assert (np.isfinite(result) | ((result == np.inf) & (loss == losses.Poisson()))).all()


@pytest.mark.parametrize(("name", "margin"), [("logistic", [100.0]), ("multinomial", [0.0, 100.0])])
def test_digits_are_kept_far_on_the_right_side(name, margin):
    value, slope = losses.resolve(name).value_and_derivative(np.ones(1), np.array(margin))
    assert_allclose([value[0], -slope[-1]], np.exp(-100), rtol=1e-14)


@pytest.mark.parametrize("loss", KINKED_LOSSES.values(), ids=KINKED_LOSSES)
def test_smoothing_lies_just_below_the_loss(loss):
    target, margin = rows(loss, shape=(200, 2))
    shortfall = loss.value(target, margin) - loss.smoothed(0.3).value(target, margin)
    assert shortfall.min() >= 0
    assert 0.09 < shortfall.max() <= 0.15 + 1e-15


@pytest.mark.parametrize(
    ("name", "accepted"),
    [
        ("squared", [-1, 0, 0.5, 1, 2]),
        ("poisson", [0, 0.5, 1, 2]),
        ("multinomial", [0, 1, 2]),
        ("logistic", [0, 1]),
        ("hinge", [0, 1]),
    ],
)
def test_valid_targets(name, accepted):
    targets = np.array([-1, 0, 0.5, 1, 2])
    assert targets[losses.resolve(name).accepts(targets)].tolist() == accepted


@every_loss
def test_a_pickled_loss_is_equal(loss):
    assert pickle.loads(pickle.dumps(loss)) == loss


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: losses.Huber(0), "delta"),
        (lambda: losses.Huber("1"), "delta"),
        (lambda: losses.Quantile(1), r"quantile must be a number in \(0, 1\)"),
        (lambda: losses.resolve("l2"), "one of squared, logistic"),
    ],
)
def test_bad_parameters_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_the_compiled_logistic_loss_is_right_to_rounding():
    from scipy.special import expit

    sizes = np.append(np.geomspace(1e-300, 699, 20_000), np.linspace(0, 40, 20_001))
    margin = np.stack([sizes, -sizes]).T
    value, slope = losses.Logistic().value_and_derivative(np.zeros((len(sizes), 1)), margin)
    np.testing.assert_allclose(value, np.logaddexp(0, margin), rtol=2e-15)
    np.testing.assert_allclose(slope, expit(margin), rtol=2e-15)
    extremes = np.array([-np.inf, -1e4, 1e4, np.inf, np.nan])
    value, slope = losses.Logistic().value_and_derivative(np.ones(5), extremes)
    np.testing.assert_array_equal(value, [np.inf, 1e4, 0, 0, np.nan])
    np.testing.assert_array_equal(slope[:4], [-1, -1, 0, 0])
