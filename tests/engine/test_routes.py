"""Each way to a working set, crossed with the options, against optimality checked in NumPy."""

import numpy as np
import pytest
from designs import Counted, correlated
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.linear_model import LassoCV
from sklearn.model_selection import TimeSeriesSplit

import dprox
from dprox.penalties import ElasticNet, GroupL1
from dprox.solvers.path import tuning

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

ROUTES = {  # shape, container, memory
    "pilot": ((1_200, 420), Counted, None),
    "wide in memory": ((90, 1_200), np.asarray, None),
    "candidates": ((160, 3_200), Counted, None),
    "small budget": ((160, 1_200), Counted, "1MB"),
    "csr": ((1_200, 420), sparse.csr_array, None),
    "csc": ((160, 3_200), sparse.csc_array, None),
}
LOSSES = ["squared", "logistic", "poisson", "multinomial"]


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """Or descent would take data this small whole, and no pilot would run."""
    monkeypatch.setattr(tuning, "SMALL_WITHOUT_SAMPLE", 0)


def draw(route, loss):
    (n_rows, n_columns), container, memory = ROUTES[route]
    X, signal = correlated(n_rows, n_columns, support=6, seed=len(route))
    X = X.astype(np.float64)
    if route.startswith("cs"):
        X *= np.abs(X) > 1.5
    y = {
        "squared": signal,
        "logistic": 1 * (signal > 0),
        "poisson": np.random.default_rng(0).poisson(np.exp(signal / 2)),
        "multinomial": np.digitize(signal, [-0.5, 0.5]),
    }[loss]
    return X, y, container, memory


def violation(model, X, y, loss, alpha, weight=None, offset=0.0, penalty=None):
    """How far the optimality conditions are from holding, as a share of alpha."""
    penalty = penalty or ElasticNet(l1_ratio=1.0)
    weight = np.ones(len(y)) if weight is None else weight
    weight, coef = weight / weight.sum(), np.atleast_2d(model.coef_).T
    mean = weight @ X
    margins = (X - mean) @ coef + (model.intercept_ + mean @ coef) + np.reshape(offset, (-1, 1))
    if loss == "multinomial":
        slopes = softmax(margins, axis=1) - (y[:, None] == np.arange(3))
    else:
        slopes = {"squared": np.array, "logistic": expit, "poisson": np.exp}[loss](margins)
        slopes -= y[:, None]
    factors = np.ones(len(coef)) if penalty.factors is None else penalty.factors
    kept = np.isfinite(factors)
    assert not coef[~kept].any()
    coef, strength = coef[kept], alpha * factors[kept, None]
    pull = -(X - mean)[:, kept].T @ (weight[:, None] * slopes)
    pull -= (1 - penalty.l1_ratio) * strength * coef
    hold = penalty.l1_ratio * strength
    at_zero = (pull if penalty.positive else np.abs(pull)) - hold
    worst = np.where(coef == 0, at_zero, np.abs(pull - hold * np.sign(coef))).max()
    return max(worst, np.abs(weight @ slopes).max()) / alpha


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("route", ROUTES)
def test_every_loss_with_every_option_on_every_route(route, loss):
    X, y, container, memory = draw(route, loss)
    random = np.random.default_rng(1)
    X[:, 3], X[:, 4], X[:, 5] = 7.0, 0.0, X[:, 6]
    X[:, 8] += 1e6
    factors = np.where(random.random(X.shape[1]) < 0.2, np.inf, 1.0)
    factors[[1, 3]] = 0.0
    turn = LOSSES.index(loss) + list(ROUTES).index(route)
    penalty = ElasticNet(1.0, (1.0, 0.5)[turn % 2], factors, positive=turn % 3 == 0)
    weight = random.integers(4, size=len(y)).astype(float)
    offset = 0.3 * random.normal(size=len(y)) * (loss != "multinomial")

    def fit(tol):
        model = dprox.GeneralizedLinearModel(
            loss=loss, penalty=penalty, alpha=0.06, tol=tol, memory=memory
        )
        return model.fit(container(X), y, sample_weight=weight, offset=offset)

    tight, loose = fit(1e-9), fit(1e-2)
    assert violation(tight, X, y, loss, 0.06, weight, offset, penalty) < 2e-3
    assert loose.result_.objective - tight.result_.objective <= loose.dual_gap_ + 1e-10


@pytest.mark.parametrize("cv", [3, TimeSeriesSplit(2)], ids=["count", "splitter"])
@pytest.mark.parametrize("route", ["pilot", "candidates", "csc"])
def test_cross_validated_classifiers(route, cv):
    X, y, container, _ = draw(route, "logistic")
    model = dprox.SparseLogisticRegressionCV(alphas=4, eps=0.2, cv=cv, tol=1e-9)
    model.fit(container(X), y)
    assert violation(model, X, y, "logistic", model.alpha_) < 2e-3


@pytest.mark.parametrize("route", ["pilot", "candidates"])
def test_routes_on_a_cluster(client, route):
    X, y, _, _ = draw(route, "logistic")
    model = dprox.SparseLogisticRegression(0.06, tol=1e-9, memory="3MB").fit(X, y)
    assert violation(model, X, y, "logistic", 0.06) < 2e-3


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_a_class_that_the_pilot_never_sees(loss):
    X, y, container, _ = draw("pilot", loss)
    rare = y.max()
    y = np.minimum(y, rare - 1)
    y[[0, 1, 2]] = rare
    model = dprox.GeneralizedLinearModel(loss=loss, alpha=0.002, tol=1e-9).fit(container(X), y)
    assert violation(model, X, y, loss, 0.002) < 2e-3


@pytest.mark.parametrize("route", ROUTES)
def test_nan_in_a_row_that_no_sample_holds_is_named(route):
    X, y, container, memory = draw(route, "logistic")
    X[-1, 417] = np.nan
    with pytest.raises(ValueError, match=f"row {len(X) - 1}, column 417"):
        dprox.SparseLogisticRegression(0.06, memory=memory).fit(container(X), y)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_timestamp_does_not_stall_the_line_search(loss):
    X, y, _, _ = draw("pilot", loss)
    plain = dprox.GeneralizedLinearModel(loss=loss, alpha=0.03).fit(X, y)
    X[:, np.abs(plain.coef_).argmax()] += 1.7e9
    model = dprox.GeneralizedLinearModel(loss=loss, alpha=0.03, max_iter=100).fit(X, y)
    np.testing.assert_allclose(model.coef_, plain.coef_, atol=1e-3)


def test_stray_values_in_the_first_rows_leave_the_fold_without_them_exact():
    X, y = correlated(600, 20)
    X = X.astype(np.float64)
    X[:5, np.abs(X.T @ y).argmax()] = 99_999_999
    splits = [(np.arange(200, 600), np.arange(5, 200)), (np.arange(400), np.arange(400, 600))]
    ours = dprox.LassoCV(alphas=[0.01], cv=splits, tol=1e-10).fit(X, y)
    theirs = LassoCV(alphas=[0.01], cv=splits, tol=1e-10).fit(X, y)
    np.testing.assert_allclose(ours.mse_path_.ravel(), theirs.mse_path_.ravel(), rtol=1e-4)


@pytest.mark.parametrize("alpha", [0.1, 1e-5])
def test_groups_of_columns_on_very_different_scales_converge(alpha):
    X, y = correlated(1_000, 30)
    X, groups = X * 10 ** np.tile([-4.0, 0, 4], 10), np.arange(30) // 3
    weights = np.array([0, np.inf, *np.ones(8)])
    penalty = GroupL1(groups, weights=weights)
    model = dprox.GeneralizedLinearModel(penalty=penalty, alpha=alpha, tol=1e-9).fit(X, y)
    pulls = (X.T @ (y - model.predict(X)) / len(y)).reshape(10, 3)[2:]
    coef = model.coef_.reshape(10, 3)
    directions = coef[2:] / np.linalg.norm(coef[2:], axis=1, keepdims=True)
    np.testing.assert_allclose(pulls, alpha * directions, atol=1e-2 * alpha)
    assert not coef[1].any()
