import numpy as np
import pytest
from model_oracles import Problem, make_data
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import enet_path, lars_path

import dprox
from dprox.penalties import MCP, GroupL1


@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("shape", [(400, 30), (50, 300)], ids=["tall", "wide"])
def test_every_point_is_certified_by_a_separate_routine(solver, loss, shape):
    X, y = make_data(loss, *shape)
    X, weights = X.astype(np.float32), np.linspace(0.5, 2, len(y))
    count = 30 if solver == "auto" else 5
    path = dprox.path(X, y, count, 0.02, loss=loss, sample_weight=weights, solver=solver)
    assert path.coefs.shape == (count, shape[1])
    allowed = 1e-6 * path.result.null_objective
    for k, alpha in enumerate(path.alphas):
        problem = Problem(X, y, alpha, loss, weights=weights)
        assert problem.lasso_gap(path.coef(k), path.intercepts[k]) <= allowed
    assert path.gaps.max() <= allowed
    assert not path.coef(0).any()
    assert np.count_nonzero(path.coef(-1)) > 3


def test_the_grid_and_the_solutions_are_scikit_learns():
    X, y = load_diabetes(return_X_y=True)
    path = dprox.path(X, y, l1_ratio=0.9, tol=1e-12)
    alphas, coefs, _ = enet_path(X, y - y.mean(), l1_ratio=0.9, tol=1e-12, max_iter=100_000)
    assert_allclose(path.alphas, alphas, rtol=1e-9)
    assert_allclose(path.coefs.toarray(), coefs.T, atol=1e-4)
    assert path.n_passes <= 2


def test_diabetes_features_enter_in_the_known_order():
    X, y = load_diabetes(return_X_y=True)
    knots = lars_path(X, y - y.mean(), method="lasso")[0]
    active = dprox.path(X, y, (knots[:-1] + knots[1:]) / 2, tol=1e-12).coefs.toarray() != 0
    changes = np.diff(active.astype(int), axis=0, prepend=0) @ np.arange(1, 11)
    assert_array_equal(changes, [3, 9, 4, 7, 2, 10, 5, 8, 6, 1, -7, 7])


@pytest.mark.parametrize(
    ("loss", "options", "offset"),
    [
        ("poisson", {"penalty": GroupL1(np.arange(8) // 2)}, np.linspace(-1, 1, 120)),
        ("multinomial", {"l1_ratio": 0.5, "class_weight": "balanced"}, None),
    ],
)
def test_a_path_equals_separate_fits(loss, options, offset):
    X, y = make_data(loss)
    options = {"loss": loss, "tol": 1e-12, **options}
    path = dprox.path(X, y, [0.01, 0.2, 0.05], offset=offset, **options)
    assert_array_equal(path.alphas, [0.2, 0.05, 0.01])
    for k, alpha in enumerate(path.alphas):
        model = dprox.GeneralizedLinearModel(alpha, **options).fit(X, y, offset=offset)
        assert_allclose(path.coef(k), model.coef_, atol=1e-5)
        assert_allclose(path.intercepts[k], model.intercept_, atol=1e-5)


def test_gaps_are_nan_where_none_exists():
    X, y = make_data()
    assert np.isnan(dprox.path(X, y, [0.1, 0]).gaps).tolist() == [False, True]
    assert np.isnan(dprox.path(X, y, 3, penalty=MCP()).gaps).all()


def test_a_path_that_did_not_converge_warns():
    with pytest.warns(ConvergenceWarning) as caught:
        path = dprox.path(*make_data(), 3, solver="fista", max_iter=2)
    assert not path.result.converged
    assert caught[0].filename == __file__


def test_an_unknown_option_is_named():
    with pytest.raises(dprox.InputError, match="no option 'n_alphas'"):
        dprox.path(*make_data(), n_alphas=5)
