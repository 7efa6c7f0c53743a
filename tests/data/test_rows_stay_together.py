"""X, y, weights, offsets and fold labels keep their rows, however Dask produces them."""

import gc
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

import dprox
from dprox.data import scratch
from dprox.data.dask import kept
from dprox.data.opening import open_dataset
from dprox.errors import ClusterError, DproxError, InputError

N = 600
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame({"id": RANDOM.permutation(N), "a": RANDOM.normal(size=N)})
TABLE["b"], TABLE["o"] = RANDOM.normal(size=(2, N))
TABLE["w"], TABLE["fold"] = RANDOM.uniform(0.1, 3, N), RANDOM.integers(1, 4, N)
TABLE["y"] = 3 * TABLE.a + TABLE.o + RANDOM.normal(size=N)
COLUMNS = ["a", "b"]
ALPHA = 0.01


def lasso(**options):
    return dprox.Lasso(ALPHA, tol=1e-12, **options)


def oracle(table=TABLE):
    model = linear_model.Lasso(ALPHA, tol=1e-14)
    return model.fit(table[COLUMNS].to_numpy(), table.y - table.o, table.w)


def frame(table=TABLE):
    return dd.from_pandas(table, 4)


def merged(**options):
    return frame(TABLE.drop(columns="b")).merge(frame(TABLE[["id", "b"]]), on="id", **options)


def jumbled():
    return frame().map_partitions(lambda part: part.sample(frac=1), meta=TABLE[:0])


def delayed_jumble():
    parts = [dask.delayed(TABLE[at : at + 150].sample)(frac=1) for at in range(0, N, 150)]
    return dd.from_delayed(parts, meta=TABLE[:0])


FRAMES = {
    "merge": merged,
    "broadcast merge": lambda: merged(broadcast=True),
    "shuffle": lambda: frame().shuffle("id"),
    "task shuffle": lambda: frame().shuffle("id", shuffle_method="tasks"),
    "sort with ties": lambda: frame().sort_values("fold"),
    "set_index with ties": lambda: frame().set_index("fold", drop=False),
    "drop_duplicates": lambda: frame(pd.concat([TABLE] * 2, ignore_index=True)).drop_duplicates(),
    "groupby": lambda: frame().groupby("id").mean(split_out=3),
    "sample of a merge": lambda: merged().sample(frac=1.0),
    "random map_partitions": jumbled,
    "random delayed": delayed_jumble,
}
FORMS = {
    "frame": lambda values: values,
    "values": lambda values: values.values,
    "sized array": lambda values: values.to_dask_array(lengths=True),
}


def parts(table, form="frame"):
    return [FORMS[form](table[name]) for name in (COLUMNS, "y", "w", "o")]


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


@pytest.mark.parametrize(
    ("kind", "form"),
    [(kind, "frame") for kind in FRAMES]
    + [(kind, "values") for kind in ("merge", "sort with ties", "random map_partitions")],
)
def test_a_fit_matches_scikit_learn_on_the_plain_table(anywhere, kind, form):
    assert_allclose(lasso().fit(*parts(FRAMES[kind](), form)).coef_, oracle().coef_, atol=1e-6)


@pytest.mark.parametrize(("make", "form"), [(merged, "frame"), (jumbled, "sized array")])
def test_paths_folds_and_scores_keep_their_rows(anywhere, make, form):
    table = make()
    X, y, w, o = parts(table, form)
    path = dprox.path(X, y, [ALPHA], sample_weight=w, offset=o, tol=1e-12)
    assert_allclose(path.coef(0), oracle().coef_, atol=1e-6)
    model = dprox.LassoCV(alphas=[ALPHA], cv=FORMS[form](table.fold), tol=1e-12).fit(X, y, w, o)
    errors = []
    for fold, held in TABLE.groupby("fold"):
        predicted = oracle(TABLE[TABLE.fold != fold]).predict(held[COLUMNS].to_numpy())
        errors.append(np.average((held.y - held.o - predicted) ** 2, weights=held.w))
    assert_allclose(model.mse_path_[0], errors, rtol=1e-5)
    expected = TABLE[COLUMNS] @ model.coef_ + model.intercept_ + TABLE.o
    assert_allclose(np.sort(np.asarray(model.predict(X, o))), np.sort(expected))
    unexplained = TABLE.w @ (TABLE.y - expected) ** 2 / TABLE.w.sum()
    variance = np.cov(TABLE.y, aweights=TABLE.w, ddof=0)
    assert model.score(X, y, w, o) == pytest.approx(1 - unexplained / variance)


def test_a_target_column_stays_with_its_rows(anywhere):
    table = merged()
    data = open_dataset(table[[*COLUMNS, "y"]], target="y", sample_weight=table.w, offset=table.o)
    model = lasso().fit(data)
    assert model.feature_names_in_.tolist() == COLUMNS
    assert_allclose(model.coef_, oracle().coef_, atol=1e-6)


def test_random_chunks_of_an_array_are_scored_and_validated_with_their_own_rows(anywhere):
    values = TABLE[[*COLUMNS, "y", "fold"]].to_numpy()
    both = da.from_array(values, (150, 4)).map_blocks(np.random.permutation, dtype=float)
    model = dprox.LassoCV(alphas=[ALPHA], cv=both[:, 3], tol=1e-12).fit(both[:, :2], both[:, 2])
    plain = dprox.LassoCV(alphas=[ALPHA], cv=TABLE.fold, tol=1e-12).fit(values[:, :2], TABLE.y)
    assert_allclose(model.mse_path_, plain.mse_path_, rtol=1e-6)
    score = plain.score(values[:, :2], TABLE.y)
    assert model.score(both[:, :2], both[:, 2]) == pytest.approx(score)


def test_plain_arrays_are_left_to_the_executor():
    both = da.random.default_rng(0).normal(size=(100, 3), chunks=(30, 3)) * 2
    X, y = both[:, :2], both[:, :2] @ np.ones(2) + both[:, 2]
    dataset = open_dataset(X, y, read_apart=True)
    assert dataset.matrix.lines is X
    assert dataset.vectors["target"] is y


def test_a_p2p_rechunk_is_fitted(client):
    X = da.from_array(TABLE[COLUMNS].to_numpy(), (N, 1)).rechunk((100, 2), method="p2p")
    assert_allclose(lasso().fit(X, TABLE.y, TABLE.w, TABLE.o).coef_, oracle().coef_, atol=1e-6)


def test_each_partition_is_computed_once_although_memory_is_short(anywhere, tmp_path):
    def logged(part):
        with open(tmp_path / "calls", "a") as log:
            log.write("x")
        return part

    many = frame(pd.concat([TABLE] * 40, ignore_index=True)).map_partitions(logged, meta=TABLE[:0])
    table = many.shuffle("id")
    model = dprox.LassoCV(alphas=[ALPHA], cv=table.fold, tol=1e-12, memory="2MB")
    assert_allclose(model.fit(*parts(table)).coef_, oracle().coef_, atol=1e-6)
    assert (tmp_path / "calls").read_text() == "x" * 4


def test_a_shuffle_stays_within_the_budget_and_leaves_no_file(traced_peak, tmp_path):
    def partition(seed):
        return pd.DataFrame(
            np.random.default_rng(seed).normal(size=(32_000, 2)), columns=["x0", "x1"]
        )

    def open_shuffled():
        table = dd.from_map(partition, range(13)).shuffle("x0")
        return open_dataset(table, target="x1", memory=6 * 10**6).matrix.shape[0] * 16

    with dask.config.set(temporary_directory=str(tmp_path), num_workers=16):
        nbytes, peak = traced_peak(open_shuffled)
    assert peak < 6 * 10**6 < nbytes
    assert list(tmp_path.iterdir()) == []


def test_without_scratch_a_plain_frame_is_computed_again_and_a_shuffle_refused(monkeypatch):
    monkeypatch.setattr(scratch, "DISK_RESERVE", 2**62)
    many = frame(pd.concat([TABLE] * 40, ignore_index=True))
    assert_allclose(lasso(memory="2MB").fit(*parts(many)).coef_, oracle().coef_, atol=1e-6)
    with pytest.raises(DproxError, match="neither in memory nor in the scratch"):
        lasso(memory="2MB").fit(*parts(many.shuffle("id")))


def test_a_shuffled_frame_resumes_from_its_checkpoint(tmp_path):
    options = {"solver": "fista", "checkpoint": tmp_path}
    first, again = (lasso(**options).fit(*parts(merged())) for _ in range(2))
    assert again.n_passes_ < first.n_passes_


def test_a_target_in_memory_needs_rows_in_a_fixed_order():
    table = merged()
    with pytest.raises(InputError, match=r"rows of X come out of a Dask shuffle.*those of y"):
        lasso().fit(table[COLUMNS], table.y.compute())
    with pytest.raises(InputError, match=r"rows of y come out of a Dask shuffle.*those of X"):
        lasso().fit(table[COLUMNS].compute(), table.y)
    equal = lasso().fit(table[COLUMNS], table.y, np.ones(N), table.o)
    assert_allclose(equal.coef_, oracle(TABLE.assign(w=1)).coef_, atol=1e-6)
    model = lasso().fit(frame().set_index("id")[COLUMNS], *parts(TABLE.sort_values("id"))[1:])
    assert_allclose(model.coef_, oracle().coef_, atol=1e-6)


def test_columns_that_dask_would_read_in_different_partitions(anywhere, tmp_path):
    frame().repartition(npartitions=12).to_parquet(tmp_path)
    table = dd.read_parquet(tmp_path).merge(dd.read_parquet(tmp_path)[["id"]], on="id")
    assert_allclose(lasso().fit(*parts(table)).coef_, oracle().coef_, atol=1e-6)


def test_arrays_that_are_shuffled_in_different_ways_are_refused(anywhere):
    X, y = frame().shuffle("id")[COLUMNS], frame().shuffle("id", npartitions=7).y
    with pytest.raises(InputError, match="rows of X and of y in different ways"):
        lasso().fit(X.values, y.values)


def test_a_lost_chunk_is_computed_again_and_must_be_the_same(start_cluster):
    with (
        start_cluster(n_workers=1, processes=False, protocol="tcp") as cluster,
        Client(cluster) as client,
    ):
        steady, random = (
            open_dataset(table[[*COLUMNS, "y"]], target="y", sample_weight=table.w, offset=table.o)
            for table in (merged(), jumbled())
        )
        cluster.sync(cluster.workers[0].close)
        cluster.scale(2)
        client.wait_for_workers(1)
        assert_allclose(lasso().fit(steady).coef_, oracle().coef_, atol=1e-6)
        with pytest.raises(ClusterError, match="other values the second time"):
            lasso().fit(random)


@pytest.mark.parametrize("wrap", [lambda values: values, frame])
def test_indexes_are_ignored_as_in_scikit_learn(wrap):
    X, y = TABLE[COLUMNS], TABLE.y.set_axis(RANDOM.permutation(N))
    expected = linear_model.Lasso(ALPHA, tol=1e-14).fit(X, y).coef_
    assert_allclose(lasso().fit(wrap(X), y).coef_, expected, atol=1e-6)


def test_a_polars_lazy_frame_without_a_fixed_order_is_refused_as_x_or_y():
    lazy = pl.from_pandas(TABLE).lazy().unique()
    for X, y in (lazy.select(COLUMNS), TABLE.y), (TABLE[COLUMNS], lazy.select("y")):
        with pytest.raises(InputError, match="LazyFrame whose rows may come in another order"):
            lasso().fit(X, y)


def test_text_labels_and_empty_partitions(anywhere):
    table = merged()
    table = table[table.id < 3].assign(label=lambda t: t.id.astype(str).astype("category"))
    dataset = open_dataset(table[["id"]], table.label)
    ids = dataset.matrix.take(np.arange(3))[:, 0]
    assert_array_equal(np.asarray(dataset.vectors["target"]), ids.astype(int).astype(str))


PLANNED = """
import dask
dask.config.set({"array.query-planning": True})
import dask.array as da, numpy as np, dprox
values = np.random.default_rng(0).normal(size=(100, 4))
both = da.from_array(values, (30, 2)) * 1
X, y = both[:, :3], both[:, 0] + both[:, 3]
model = dprox.Lasso(0.1).fit(X, y, offset=both[:, 1])
X0, y0 = values[:, :3], values[:, 0] + values[:, 3]
plain = dprox.Lasso(0.1).fit(X0, y0, offset=values[:, 1])
print(np.allclose(model.coef_, plain.coef_), np.isclose(model.score(X, y), plain.score(X0, y0)))
lazy = model.predict(X, offset=both[:, 1])
print(type(lazy) is type(X), np.allclose(lazy.compute(), plain.predict(X0, offset=values[:, 1])))
"""


def test_arrays_with_query_planning(run_python, tmp_path):
    assert run_python(PLANNED, cwd=tmp_path).split() == ["True"] * 4


def test_an_error_in_a_partition_is_raised_as_it_is(anywhere):
    broken = frame().map_partitions(lambda part: part["absent"], meta=TABLE[:0]).shuffle("id")
    with pytest.raises(KeyError, match="absent"):
        lasso().fit(*parts(broken))


@pytest.mark.parametrize("where", ["threads", "client"])
def test_computed_chunks_are_freed_without_waiting_for_the_garbage_collector(request, where):
    client = request.getfixturevalue("client") if where == "client" else None
    earlier = set(kept._SPACES)  # those of workers that other tests ran in this process

    def held():
        if client is None:
            return len(set(kept._SPACES) - earlier)
        keys = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
        return sum("dprox-keep" in str(key) for key in keys)

    def use():
        table = merged()
        model = dprox.LassoCV(alphas=[ALPHA], cv=table.fold).fit(*parts(table))
        return model.score(*parts(table))

    use()  # a first call imports and compiles, which leaves frames in cycles
    gc.collect()
    gc.disable()
    try:
        use()
        deadline = time.monotonic() + 20
        while held() and time.monotonic() < deadline:
            time.sleep(0.02)
        assert held() == 0
    finally:
        gc.enable()
