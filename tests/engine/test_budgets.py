"""At each budget: the route taken, a ceiling on passes, the peak of memory, and the answer."""

import numpy as np
import pytest
from bed_reader import to_bed
from designs import Counted, correlated, largest_alpha, model_gap, path_gaps
from scipy import sparse

import dprox
from dprox.data.opening import open_dataset
from dprox.data.source import Dataset
from dprox.engine import held
from dprox.fit.planning import describe_plan
from dprox.fit.request import Settings
from dprox.solvers.path import cache
from dprox.solvers.path.route import Solver

MB = 10**6


@pytest.fixture
def solvers(monkeypatch):
    """Those that caches were filled for."""
    used, made = set(), cache.Cache.__init__

    def recording(self, columns, solver=None, *others, **options):
        used.add(solver)
        made(self, columns, solver, *others, **options)

    monkeypatch.setattr(cache.Cache, "__init__", recording)
    return used


@pytest.fixture(scope="module")
def wide():
    return correlated(800, 8_000, support=150, seed=2)


@pytest.fixture(scope="module")
def genotypes(tmp_path_factory):
    random = np.random.default_rng(0)
    calls = random.binomial(2, random.uniform(0.05, 0.5, 6_000), (2_000, 6_000)).astype(np.int8)
    file = tmp_path_factory.mktemp("genotypes") / "calls.bed"
    to_bed(file, calls)
    signal = calls[:, ::10] @ random.normal(size=600)
    return file, calls, signal / signal.std() + random.normal(size=2_000)


@pytest.fixture(scope="module")
def text():
    random = np.random.default_rng(3)
    rows, columns = np.arange(400_000) // 50, (12_000 ** random.random(400_000)).astype(int)
    X = sparse.csr_array((np.ones(400_000, "f4"), (rows, columns)), shape=(8_000, 12_000))
    X.data[:] = 1.0
    signal = X[:, 20:3_000] @ random.normal(size=2_980)
    return X, signal / signal.std() + 0.3 * random.normal(size=8_000)


@pytest.mark.parametrize("memory", [200 * MB, 24 * MB, 12 * MB, 6 * MB, 3 * MB])
def test_wide_data_by_columns_takes_few_passes_at_any_budget(wide, memory):
    X, y = wide
    model = dprox.Lasso(0.03 * largest_alpha(X, y), memory=memory).fit(np.asfortranarray(X), y)
    assert np.count_nonzero(model.coef_) > 350
    assert model.result_.route.name == "gradient"
    assert model.n_passes_ <= 20
    assert model_gap(X, y, model) <= 1e-6


@pytest.mark.parametrize("layout", [np.asfortranarray, Counted, sparse.csc_array, sparse.csr_array])
def test_a_support_beyond_the_budget_is_read_from_scratch(wide, layout, monkeypatch, solvers):
    (X, y), sizes, allocate = wide, [], held._scratch_array
    X = X[:, :4_000]
    monkeypatch.setattr(
        held, "_scratch_array", lambda *given: sizes.append(given) or allocate(*given)
    )
    model = dprox.Lasso(0.02 * largest_alpha(X, y), memory=2 * MB).fit(layout(X), y)
    assert np.count_nonzero(model.coef_) * X[:, 0].nbytes > 1.2 * MB
    assert sizes and Solver.DESCENT in solvers
    assert model.n_passes_ <= 25
    assert model_gap(X, y, model) <= 1e-6


def test_a_group_penalty_beyond_the_budget_reads_only_its_working_set(wide):
    X, y = wide
    penalty, X = dprox.penalties.GroupL1(np.arange(4_000) // 4), np.asfortranarray(X[:, :4_000])
    tight, ample = (
        dprox.GeneralizedLinearModel(0.03, penalty=penalty, memory=memory).fit(X, y)
        for memory in (2 * MB, None)
    )
    assert tight.n_passes_ <= 20
    assert abs(tight.result_.objective - ample.result_.objective) <= 1e-6


@pytest.mark.parametrize(("n_folds", "passes"), [(10, 1), (20, 4), (30, 5)])
def test_passes_follow_the_folds_share_of_the_budget(n_folds, passes):
    X, y = correlated(4_000, 150)
    options = {"cv": n_folds, "alphas": 10, "eps": 1e-3}
    model = dprox.LassoCV(memory=16 * MB, **options).fit(Counted(X), y)
    assert model.result_.route.name == "all columns"
    assert model.n_passes_ <= passes
    np.testing.assert_allclose(
        model.mse_path_, dprox.LassoCV(**options).fit(X, y).mse_path_, rtol=1e-5
    )


def within(memory, traced_peak, call):
    result, peak = traced_peak(call)
    assert peak <= memory
    return result


@pytest.mark.parametrize(
    ("layout", "memory", "route", "passes"),
    [
        (np.asfortranarray, 12 * MB, "gradient", 20),
        (np.asarray, 40 * MB, "gradient", 20),
        (Counted, 16 * MB, "kept candidates", 10),
    ],
)
def test_a_wide_path_stays_within_its_budget(wide, traced_peak, layout, memory, route, passes):
    X, y = wide
    data = layout(X)
    path = within(memory, traced_peak, lambda: dprox.path(data, y, 40, 0.05, memory=memory))
    assert path.result.route.name == route
    assert path.n_passes <= passes
    assert path_gaps(X, y, path).max() <= 1e-6


@pytest.mark.parametrize(("n_columns", "route"), [(100, "all columns"), (600, "row sample")])
def test_a_tall_cross_validation_stays_within_its_budget(traced_peak, n_columns, route):
    X, y = correlated(30_000, n_columns)
    data, model = Counted(X), dprox.LassoCV(alphas=20, eps=0.01, memory=24 * MB)
    within(24 * MB, traced_peak, lambda: model.fit(data, y))
    assert model.result_.route.name == route
    assert model.n_passes_ <= 6


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_sparse_path_holds_nothing_of_size_support_squared(text, traced_peak, layout, loss):
    X, y = layout(text[0]), text[1] if loss == "squared" else text[1] > 0
    path = within(
        24 * MB, traced_peak, lambda: dprox.path(X, y, 15, 0.002, loss=loss, memory=24 * MB)
    )
    assert 8 * path.coefs[[-1]].nnz ** 2 > 24 * MB
    assert path.n_passes <= 20
    if loss == "squared":
        assert path_gaps(X, y, path).max() <= 1e-6


def test_genotypes_are_solved_on_at_two_bits(genotypes, traced_peak, solvers):
    file, calls, y = genotypes
    path = within(10 * MB, traced_peak, lambda: dprox.path(file, y, 12, 0.05, memory=10 * MB))
    assert 4 * len(y) * path.coefs[[-1]].nnz > 10 * MB
    assert solvers - {None} == {Solver.DESCENT}
    assert path.n_passes <= 20
    assert path_gaps(calls, y, path).max() <= 1e-6


def test_fifty_thousand_variants_of_a_biobank_plan_into_eight_gigabytes(genotypes):
    source = open_dataset(genotypes[0]).matrix
    source.shape, source.nbytes = (337_000, 500_000), 337_000 // 4 * 500_000
    plan = describe_plan(Dataset(source, {}), Settings(memory="8GB"), n_alphas=100, n_folds=5)
    assert plan["route"] == "gradient"
    assert 50_000 <= plan["columns_in_memory"] <= 8e9 / (337_000 / 4)


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, Counted, sparse.csr_array])
@pytest.mark.parametrize("shape", [(3_000, 30), (3_000, 500), (200, 4_000)])
def test_the_plan_names_the_route_that_the_fit_takes_and_its_passes(layout, shape):
    X, y = correlated(*shape)
    plan = describe_plan(open_dataset(layout(X), y), Settings(memory="20MB"), n_alphas=20)
    path = dprox.path(layout(X), y, 20, 0.05, memory="20MB")
    assert plan["route"] == path.result.route.name
    assert path.n_passes <= int(plan["expected_passes"].split()[-1])
