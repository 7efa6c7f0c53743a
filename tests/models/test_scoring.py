"""Every `scoring` against scikit-learn's function of that name."""

from functools import partial, reduce
from operator import add

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csc_array
from scipy.special import expit
from sklearn import metrics

import dprox
from dprox.data.store import write_store
from dprox.models.scoring.ranking import BINS, Ranking

pytestmark = pytest.mark.filterwarnings("ignore:The validation error is still falling")
ALPHAS = [10.0, 0.03, 0.003]  # at the first, all margins are tied
RANKINGS = {"roc_auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}


def make(target, n=150):
    random = np.random.default_rng(0)
    X, noise = random.normal(size=(n, 4)).round(), random.normal(size=(n, 3))
    margin = X[:, 0] - X[:, 1] / 2 + noise[:, 0]
    y = {
        "number": 1e8 + margin,
        "tasks": X[:, :2] + noise[:, 1:] * [1, 5],
        "amount": np.exp(margin / 2),
        "two": (margin > 1).astype(int),
        "three": np.digitize(margin, [-1, 1.5]),
    }[target]
    return X, y, random.uniform(0.5, 2, n) * (np.arange(n) % 7 > 0), np.arange(n) % 2


def expected_errors(scorer, X, y, weights, folds, **options):
    errors = np.empty((len(ALPHAS), 2))
    for k, fold in np.ndindex(errors.shape):
        train, test = folds != fold, folds == fold
        model = dprox.GeneralizedLinearModel(ALPHAS[k], tol=1e-12, **options)
        model.fit(X[train], y[train], weights[train])
        errors[k, fold] = scorer(model, X[test], y[test], sample_weight=weights[test])
    return -errors if scorer._sign < 0 else 1 - errors


@pytest.mark.parametrize(
    ("scoring", "target", "options"),
    [
        ("r2", "number", {}),
        ("r2", "tasks", {}),
        ("neg_root_mean_squared_error", "number", {}),
        ("neg_root_mean_squared_error", "tasks", {}),
        ("neg_mean_poisson_deviance", "amount", {"loss": "poisson"}),
        ("neg_mean_gamma_deviance", "amount", {"loss": "poisson"}),
        ("neg_mean_tweedie_deviance", "amount", {"loss": dprox.losses.Tweedie(1.2)}),
        ("balanced_accuracy", "two", {"loss": "logistic"}),
        ("balanced_accuracy", "three", {"loss": "logistic"}),
        ("roc_auc", "two", {"loss": "logistic"}),
        ("roc_auc", "two", {"loss": "multinomial", "l1_ratio": 0.5}),
        ("average_precision", "two", {"loss": "logistic", "class_weight": {1: 3}}),
    ],
    ids=str,
)
def test_errors_equal_scikit_learns_scores(scoring, target, options):
    X, y, weights, folds = make(target)
    model = dprox.GeneralizedLinearModelCV(alphas=ALPHAS, cv=folds, tol=1e-12, **options)
    model.set_params(scoring=scoring).fit(X, y, weights)
    if "tweedie" in scoring:
        scorer = metrics.make_scorer(
            metrics.mean_tweedie_deviance, greater_is_better=False, power=1.2
        )
    else:
        scorer = metrics.get_scorer(scoring)
    expected = expected_errors(scorer, X, y, weights, folds, **options)
    assert_allclose(model.curve_.errors, expected, rtol=1e-5)


def test_a_score_costs_one_pass_and_is_the_same_from_every_source(tmp_path, client):
    X, y, weights, folds = make("two")
    make_model = partial(dprox.SparseLogisticRegressionCV, alphas=ALPHAS, cv=folds, tol=1e-10)
    batches = [(X[rows], y[rows], weights[rows]) for rows in np.split(np.arange(150), 3)]
    store = write_store(tmp_path / "store", batches)
    scored = make_model(scoring="roc_auc").fit(store)
    assert scored.n_passes_ == make_model().fit(store).n_passes_ + 1
    by_columns = make_model(scoring="roc_auc").fit(csc_array(X), y, weights)
    assert_allclose(by_columns.curve_.errors, scored.curve_.errors, atol=1e-12)


def test_proportions_are_ranked_as_their_trials():
    X, _, _, folds = make("two")
    successes = np.random.default_rng(0).binomial(4, expit(X[:, 0]))
    make_model = partial(dprox.GeneralizedLinearModelCV, alphas=ALPHAS, scoring="roc_auc")
    grouped = make_model(loss="binomial", cv=folds).fit(X, successes / 4)
    trials = (np.arange(4) < successes[:, None]).ravel()
    single = make_model(loss="logistic", cv=folds.repeat(4)).fit(X.repeat(4, axis=0), trials)
    assert_allclose(grouped.curve_.errors, single.curve_.errors, atol=1e-3)


def test_scores_that_do_not_apply_are_refused():
    X, y, _, _ = make("three")
    with pytest.raises(dprox.InputError, match=r"'balanced_accuracy'.* not 'roc_auc'"):
        dprox.SparseLogisticRegressionCV(scoring="roc_auc").fit(X, y)
    model = dprox.SparseLogisticRegressionCV(alphas=ALPHAS, scoring="roc_auc")
    with pytest.raises(dprox.InputError, match="both classes among the validation rows"):
        model.set_params(cv=[(np.arange(150), np.flatnonzero(y == 0))]).fit(X, y == 0)
    model = dprox.GeneralizedLinearModelCV(loss="poisson", alphas=ALPHAS)
    with pytest.raises(dprox.InputError, match="positive numbers for this scoring"):
        model.set_params(scoring="neg_mean_gamma_deviance").fit(X, y)


def ranked(margins, y, weights, pieces, **options):
    rankings = [Ranking(**options) for _ in range(2)]
    for k, rows in enumerate(np.array_split(np.arange(len(y)), pieces)):
        own = weights[rows]
        rankings[2 * k // pieces].add(margins[None, rows], own * y[rows], own * ~y[rows])
    return reduce(add, rankings)


@given(
    st.lists(
        st.tuples(
            st.sampled_from([-1e300, -1.0, 0.0, 1e-300, 1.0, np.nextafter(1, 2)]),
            st.booleans(),
            st.floats(0.01, 100),
        ),
        min_size=4,
    ),
    st.integers(1, 4),
)
def test_few_distinct_margins_are_ranked_exactly(rows, pieces):
    margins, y, weights = map(np.array, zip(*rows, (0.0, True, 1), (0.5, False, 1), strict=True))
    ranking = ranked(margins, y, weights, pieces, bins=8)
    for name, exact in RANKINGS.items():
        assert getattr(ranking, name)() == pytest.approx(exact(y, margins, sample_weight=weights))


@pytest.mark.parametrize(
    "transform",
    [
        lambda z: np.sign(z) * 10 ** (20 * np.abs(z)),
        lambda z: np.maximum(z, 0.5),
        lambda z: np.round(z) + 1e-12 * np.sin(1e4 * z),
        lambda z: np.round(3000 * z),
    ],
    ids=["extreme", "mostly tied", "nearly tied", "many ties"],
)
def test_binning_keeps_within_1e_4_and_within_its_memory(transform):
    random = np.random.default_rng(0)
    z, weights = random.normal(size=80_000), random.uniform(0.5, 2, 80_000)
    margins, y = transform(z), random.random(len(z)) < expit(z - 1)
    ranking = ranked(margins, y, weights, 40)
    assert not ranking.edges_if_doubtful()
    assert ranking._tables[0].nbytes <= ranking.model_bytes(len(y)) == 40 * BINS
    for name, exact in RANKINGS.items():
        assert abs(getattr(ranking, name)() - exact(y, margins, sample_weight=weights)) < 1e-4


def test_rows_that_are_sorted_by_class_get_a_second_look():
    """The first class is binned before the second shows that it all lies within one bin."""
    y = np.arange(80_000) < 40_000
    X = (np.random.default_rng(0).normal(size=len(y)) * np.where(y, 1, 1e-6) + 0.3 * y)[:, None]
    rows = np.arange(len(y))
    make_model = partial(dprox.SparseLogisticRegressionCV, alphas=[0.001], cv=[(rows, rows)])
    model = make_model(scoring="roc_auc").fit(X, y)
    assert model.n_passes_ == make_model().fit(X, y).n_passes_ + 2
    assert 1 - model.curve_.errors.item() == pytest.approx(metrics.roc_auc_score(y, X), abs=1e-5)
