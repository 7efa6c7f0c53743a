"""Cox regression, against the partial likelihood written out with a matrix of risk sets."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from bed_reader import to_bed
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logsumexp, softmax
from sklearn.model_selection import KFold, LeaveOneOut, PredefinedSplit, TimeSeriesSplit

import dprox
from dprox import GeneralizedLinearModel, GeneralizedLinearModelCV, InputError
from dprox.engine.cohort import Cohort, UnitMargins
from dprox.losses.cox import RiskSets, periods
from dprox.models.scoring.concordance import Concordance
from dprox.penalties import GroupL1
from dprox.tiles.risk_coupling import RiskCoupling, centre_on_risk_sets


def survival(X, seed=0):
    """Tied times, a quarter of them censored; weights, some of them zero; offsets."""
    rng = np.random.default_rng(seed)
    signal = X[:, :3] @ [1.0, -0.7, 0.5]
    time = np.ceil(8 * rng.exponential(np.exp(signal.mean() - signal)))
    y = np.column_stack([time, rng.random(len(X)) < 0.75])
    weights = rng.choice([0, 0.5, 1, 1, 3], len(X))
    return y, {"sample_weight": weights, "offset": rng.normal(size=len(X)) / 4}


def normal(n_rows, n_columns, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_columns)) + 2


def summed_loss(y, weights, margins):
    """The weighted sum over the events, and its gradient in the margins."""
    time, events = y[:, 0], y[:, 1] * weights
    times = np.unique(time[events > 0])[:, None]
    with np.errstate(divide="ignore"):
        terms = np.where(time >= times, margins + np.log(weights), -np.inf)
    tied = (time == times) @ events
    value = tied @ (logsumexp(terms, axis=1) - np.log(tied)) - events @ margins
    return value, tied @ softmax(terms, axis=1) - events


def assert_optimal(X, y, vectors, path):
    weights = vectors["sample_weight"] / vectors["sample_weight"].sum()
    for alpha, coef in zip(path.alphas, path.coefs.toarray(), strict=True):
        gradient = summed_loss(y, weights, X @ coef + vectors["offset"])[1] @ X
        assert np.abs(gradient).max() <= alpha * (1 + 1e-5)
        assert_allclose(gradient[coef != 0], -alpha * np.sign(coef[coef != 0]), rtol=1e-3)
    assert np.count_nonzero(coef) >= 3


@settings(max_examples=8)
@given(
    seed=st.integers(0, 2**16), ratio=st.sampled_from([1, 0.4]), tol=st.sampled_from([1e-2, 1e-8])
)
def test_gap_bounds_the_distance_from_cvxpy(seed, ratio, tol):
    X = normal(30, 5, seed)
    (y, vectors), factors = survival(X, seed), np.array([seed % 2, 1, 1, 2, 1])
    model = GeneralizedLinearModel(
        0.05, loss="cox", l1_ratio=ratio, penalty_factor=factors, tol=tol
    )
    model.fit(X, y, **vectors)
    weights, coef = vectors["sample_weight"] / vectors["sample_weight"].sum(), cp.Variable(5)
    margins = X @ coef + vectors["offset"]
    objective = 0.05 * factors @ (ratio * cp.abs(coef) + (1 - ratio) / 2 * cp.square(coef))
    for time in np.unique(y[y[:, 1] * weights > 0, 0]):
        at_risk, events = (y[:, 0] >= time) & (weights > 0), weights * (y == [time, 1]).all(axis=1)
        log_shares = np.log(weights[at_risk] / events.sum())
        objective += events.sum() * cp.log_sum_exp(margins[at_risk] + log_shares) - events @ margins
    optimum = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    coef.value = model.coef_
    assert model.result_.objective == pytest.approx(objective.value, rel=1e-12)
    assert -2e-7 <= objective.value - optimum <= model.dual_gap_ + 2e-7
    assert model.dual_gap_ <= tol * model.result_.null_objective


@pytest.mark.parametrize(
    "layout", [np.asarray, np.asfortranarray, np.float32, sparse.csr_array, sparse.csc_array]
)
def test_a_wide_path_is_optimal_in_every_layout(layout):
    X = np.random.default_rng(0).choice([0.0, 0, 0, 1, 2], (120, 600))
    y, vectors = survival(X)
    assert_optimal(
        X, y, vectors, dprox.path(layout(X), y, 12, 0.1, loss="cox", tol=1e-8, **vectors)
    )


def test_a_store_is_read_a_few_times_for_a_whole_path(tmp_path):
    import zarr

    X = normal(1000, 800)
    y, vectors = survival(X)
    store = zarr.create_array(tmp_path / "X", data=X, chunks=(125, 800))
    path = dprox.path(store, y, 20, 0.2, loss="cox", tol=1e-8, memory="5MB", **vectors)
    assert_optimal(X, y, vectors, path)
    assert path.n_passes <= 6


@pytest.mark.parametrize("tied", [True, False])
def test_cross_validation_of_a_tall_store_takes_few_passes(tmp_path, tied):
    import zarr

    X = normal(24_000, 6)
    y, vectors = survival(X)
    y[:, 0] = np.minimum(y[:, 0], 30)
    y[:, 0] += 0 if tied else np.random.default_rng(1).random(len(X))
    store, folds = (
        zarr.create_array(tmp_path / "X", data=X, chunks=(6000, 6)),
        np.arange(len(X)) % 3,
    )
    alphas = np.geomspace(0.3, 0.02, 12)
    model = GeneralizedLinearModelCV(loss="cox", alphas=alphas, cv=PredefinedSplit(folds))
    model.fit(store, y, **vectors)
    assert model.result_.converged and model.result_.n_passes <= 16
    exact = GeneralizedLinearModel(model.alpha_, loss="cox", tol=1e-11).fit(X, y, **vectors)
    assert -1e-10 <= model.result_.objective - exact.result_.objective <= model.dual_gap_
    if tied:
        weights = vectors["sample_weight"] / vectors["sample_weight"].sum()
        value = summed_loss(y, weights, X @ model.coef_ + vectors["offset"])[0]
        assert model.result_.objective == pytest.approx(
            value + model.alpha_ * np.abs(model.coef_).sum(), rel=1e-12
        )


@settings(max_examples=30)
@given(seed=st.integers(0, 2**16), spread=st.sampled_from([0.3, 3.0]))
def test_a_discounted_sample_stays_below_the_loss(seed, spread):
    """In what each adds to its tangent, on a move of any size that only the sample's rows make."""
    rng, (y, vectors) = np.random.default_rng(seed), survival(normal(40, 3, seed), seed)
    drawn, weights = rng.random(40) < 0.6, vectors["sample_weight"] + 0.1
    at, move = spread * rng.normal(size=(2, 40))
    y[0, 1] = drawn[0] = 1

    def cohort(rows):
        given = {"target": y[rows], "weight": weights[rows], "part": np.zeros(rows.sum(), int)}
        plan = SimpleNamespace(working_bytes=1 << 20)
        return Cohort(SimpleNamespace(vectors=given, shares=np.ones((1, 1)), plan=plan))

    def excess(rows, move):
        value, slope = summed_loss(y[rows], weights[rows], at[rows])
        return (
            summed_loss(y[rows], weights[rows], (at + move)[rows])[0] - value - slope @ move[rows]
        )

    everyone = np.ones(40, bool)
    hazards = (whole := cohort(everyone)).folds.of_fold(0).at(at).log_baseline()
    discount = cohort(drawn).discount(whole, 0, UnitMargins(at[drawn], np.zeros(1)), hazards)
    assert discount > 0
    for own in (move * drawn, *np.eye(40)[drawn]):
        assert discount * excess(drawn, own) <= excess(everyone, own) + 1e-11


@given(seed=st.integers(0, 2**16))
def test_the_curvature_is_the_change_of_the_gradient(seed):
    X = normal(30, 3, seed)
    y, vectors = survival(X, seed)
    weights, margins, columns = vectors["sample_weight"], 2 * X[:, 0], X.T.copy()
    sets = RiskSets(periods(y, weights)[1], y[:, 1], weights)
    risks = sets.at(margins)
    ahead, behind = (
        np.array([summed_loss(y, weights, margins + step * own)[1] for own in columns])
        for step in (1e-5, -1e-5)
    )
    coupling = sets.period, risks.share, sets.events, risks.lasting, np.empty(len(sets.events))
    centre_on_risk_sets(RiskCoupling(*coupling), columns)
    assert_allclose(columns * risks.expected @ columns.T, (ahead - behind) / 2e-5 @ X, atol=1e-6)


def test_margins_come_from_fetched_sparse_columns():
    X = sparse.random_array((300, 3000), density=0.04, format="csr", rng=0)
    y, vectors = survival(X.toarray())
    path = dprox.path(X, y, 8, 0.3, loss="cox", tol=1e-8, **vectors)
    assert path.result.route.name == "gradient"
    assert_optimal(X, y, vectors, path)


def test_a_path_on_genotypes_is_optimal(tmp_path):
    counts = np.random.default_rng(0).binomial(2, 0.3, (120, 600))
    y, vectors = survival(counts)
    to_bed(files := tmp_path / "cohort.bed", counts.astype(float))
    assert_optimal(
        counts, y, vectors, dprox.path(files, y, 8, 0.2, loss="cox", tol=1e-8, **vectors)
    )


def test_a_path_on_a_cluster_is_optimal(client):
    import dask.array as da

    X = normal(200, 6)
    y, vectors = survival(X)
    blocks = da.from_array(X, chunks=(70, -1))
    assert_optimal(X, y, vectors, dprox.path(blocks, y, 3, 0.1, loss="cox", tol=1e-8, **vectors))


@pytest.mark.parametrize("options", [{}, {"penalty": GroupL1([0, 0, 1, 1, 2, 2])}])
def test_fista_and_a_fit_without_an_intercept_agree(options):
    X = normal(100, 6)
    y, vectors = survival(X)
    first, *others = (
        GeneralizedLinearModel(0.02, loss="cox", tol=1e-10, **options, **own).fit(X, y, **vectors)
        for own in ({}, {"solver": "fista"}, {"fit_intercept": False})
    )
    for other in others:
        assert_allclose(other.coef_, first.coef_, atol=1e-5)


@pytest.mark.parametrize("penalty", ["l1", GroupL1([0, 1, 2, 3])])
def test_an_outlier_may_have_a_margin_in_the_thousands(penalty):
    """The group penalty takes Newton steps on pooled rows, and the other coordinate descent."""
    X = normal(100, 4)
    y, vectors = survival(X)
    y[:, 0] = np.minimum(y[:, 0], 12)
    X[0, 0], y[0], vectors["sample_weight"][0] = 1e4, (0.5, 1), 1
    path = dprox.path(X, y, [0.01], loss="cox", penalty=penalty, tol=1e-9, max_iter=100, **vectors)
    assert X[0] @ path.coef(0) > 2000
    assert_optimal(X, y, vectors, path)


def test_a_column_that_nearly_orders_the_events_takes_few_steps():
    X = normal(500, 3)
    y = np.column_stack([X[:, 0] + normal(500, 1, seed=1)[:, 0] / 300, np.ones(500)])
    model = GeneralizedLinearModel(1e-4, loss="cox", max_iter=60).fit(X, y)
    assert model.result_.converged and model.coef_[0] < -100


@pytest.mark.parametrize(
    ("splitter", "n_rows", "penalty"),
    [
        (KFold(3), 18, "l1"),
        (LeaveOneOut(), 18, "l1"),
        (TimeSeriesSplit(2), 18, "l1"),
        (TimeSeriesSplit(2), 18, GroupL1([0, 1, 1])),
        (KFold(3), 200, GroupL1([0, 1, 1])),  # whose rows are pooled
    ],
)
def test_validation_error_is_what_the_held_out_rows_add(splitter, n_rows, penalty):
    X = normal(n_rows, 3)
    y, weights = survival(X)[0], np.linspace(1, 2, n_rows)
    y[:, 0] = np.minimum(y[:, 0], 12)
    options = {"loss": "cox", "penalty": penalty, "tol": 1e-10}
    model = GeneralizedLinearModelCV(alphas=[0.1], cv=splitter, **options).fit(X, y, weights)
    for error, (train, test) in zip(model.curve_.errors[0], splitter.split(X), strict=True):
        coef = GeneralizedLinearModel(0.1, **options).fit(X[train], y[train], weights[train]).coef_
        both, alone = (
            summed_loss(y[rows], weights[rows], X[rows] @ coef)[0]
            for rows in (np.append(train, test), train)
        )
        assert error == pytest.approx((both - alone) / weights[test].sum(), rel=1e-5)


def harrell(y, margins, weights):
    time, event = y.T
    outlasts = (time > time[:, None]) | ((time == time[:, None]) & (event == 0))
    pairs = np.outer(weights * event, weights) * outlasts
    return np.sum(pairs * (1 + np.sign(margins[:, None] - margins))) / 2 / pairs.sum()


@given(seed=st.integers(0, 2**16))
def test_concordance_counts_every_pair(seed):
    X = normal(40, 3, seed)
    (y, vectors), margins = survival(X, seed), X.T.round()[:, None]
    weights, halves = vectors["sample_weight"], (Concordance(), Concordance())
    for half, rows in zip(halves, (slice(15), slice(15, None)), strict=True):
        half.add(y[rows], margins[:, :, rows], weights[rows])
    expected = [1 - harrell(y, own[0], weights) for own in margins]
    assert_allclose((halves[0] + halves[1]).errors(), expected)


def test_a_model_is_chosen_by_concordance_saved_and_scored(tmp_path):
    X = normal(150, 6)
    y, weights = survival(X)[0], np.linspace(1, 2, 150)
    search = {"alphas": [0.03, 0.02], "cv": KFold(3), "scoring": "concordance"}
    model = GeneralizedLinearModelCV(loss="cox", **search).fit(X, y, weights)
    for error, (train, test) in zip(model.curve_.errors[1], KFold(3).split(X), strict=True):
        own = GeneralizedLinearModel(0.02, loss="cox").fit(X[train], y[train], weights[train])
        assert 1 - error == pytest.approx(harrell(y[test], X[test] @ own.coef_, weights[test]))
    model.save(tmp_path / "model")
    loaded = dprox.load(tmp_path / "model")
    centred = X - np.average(X, axis=0, weights=weights)
    assert_allclose(loaded.predict(X), np.exp(centred @ model.coef_))
    assert_array_equal(loaded.coef_, model.coef_)
    assert loaded.score(X, y, weights) == pytest.approx(harrell(y, X @ model.coef_, weights))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda y: y[:, 0], {}, "two columns, the time and the event, not 1"),
        (lambda y: y[:, ::-1], {}, "a time and then an event"),
        (lambda y: np.rec.fromarrays([y[:, 1] > 0, y[:, 0]]), {}, "structured array.*time first"),
        (lambda y: y * [1, 0], {}, "no event"),
        (lambda y: y, {"solver": "sgd"}, "a sum over rows"),
        (lambda y: y, {"scoring": "r2"}, "concordance"),
        (lambda y: y, {"scoring": "concordance", "cv": LeaveOneOut()}, "use fewer folds"),
    ],
)
def test_bad_input_is_refused(change, options, message):
    X = normal(12, 3)
    model = GeneralizedLinearModelCV(loss="cox", alphas=[0.2], **options)
    with pytest.raises(InputError, match=message):
        model.fit(X, change(survival(X)[0]))
