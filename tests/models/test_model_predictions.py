import dask
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import zarr
from model_oracles import make_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.metrics import r2_score

import dprox
from dprox.data.store import write_store
from dprox.models.prediction import margins

NAMES = list("abcd")


def fitted(loss):
    X, y = make_data("squared" if loss == "tasks" else loss, p=4)
    if loss == "tasks":
        return dprox.Lasso(0.05).fit(X, np.column_stack([y, X[:, 3]])), X
    labels = np.array(["x", "y", "z"])[y] if loss in ("logistic", "multinomial") else y
    return dprox.GeneralizedLinearModel(0.05, loss=loss).fit(X, labels), X


def refuse_to_compute(*_, **__):
    raise AssertionError("computed too early")


@pytest.mark.parametrize("loss", ["squared", "poisson", "logistic", "multinomial", "tasks"])
@pytest.mark.parametrize("chunks", [(50, 4), (50, 3)], ids=str)
def test_a_dask_array_gives_a_lazy_dask_array(loss, chunks):
    model, X = fitted(loss)
    offset = np.linspace(-1, 1, len(X))
    methods = ["predict", "predict_proba", "predict_log_proba", "decision_function"]
    for method in (getattr(model, name) for name in methods if hasattr(model, name)):
        with dask.config.set(scheduler=refuse_to_compute):
            lazy = method(da.from_array(X, chunks=chunks), offset=offset)
        expected = method(X, offset=offset)
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        assert lazy.chunks[0] == (50, 50, 20)
        (assert_array_equal if expected.dtype.kind == "U" else assert_allclose)(lazy, expected)


def test_lazy_predictions_for_sparse_chunks_and_unknown_lengths(client):
    model, X = fitted("poisson")
    chunked = da.from_array(X, chunks=(50, 4))
    assert_allclose(model.predict(chunked.map_blocks(csr_array)).compute(), model.predict(X))
    kept = chunked[chunked[:, 0] > 0]
    lazy = model.predict(kept, offset=kept[:, 1])
    assert_allclose(lazy.compute(), model.predict(X, offset=X[:, 1])[X[:, 0] > 0])


def test_offsets_enter_before_the_link():
    model, X = fitted("poisson")
    exposure = np.linspace(1, 5, len(X))
    expected = exposure * np.exp(X @ model.coef_ + model.intercept_)
    assert_allclose(model.predict(X, offset=np.log(exposure)), expected)
    assert model.score(X, expected, offset=np.log(exposure)) == pytest.approx(1)


@pytest.mark.parametrize("wrap", [np.asarray, csr_array, lambda X: da.from_array(X, (50, 2))])
def test_nan_is_refused_with_its_place_even_in_an_unused_column(wrap):
    model, X = fitted("squared")
    model.coef_[3], X[71, 3] = 0, np.nan
    with pytest.raises(dprox.InputError, match=r"row 71\b.*column 3\b"):
        np.asarray(model.predict(wrap(X)))


def test_stores_are_fitted_predicted_and_scored_with_their_own_target(tmp_path):
    X, y = make_data(p=4)
    weights = np.linspace(1, 2, len(y))
    write_store(tmp_path / "store", [(X, y, weights)], feature_names=NAMES)
    model = dprox.Lasso(0.05).fit(tmp_path / "store")
    expected = X @ model.coef_ + model.intercept_
    assert_array_equal(model.feature_names_in_, NAMES)
    assert_allclose(model.predict(tmp_path / "store"), expected)
    assert_allclose(model.predict(zarr.create_array({}, data=X, chunks=(50, 3))), expected)
    score = r2_score(y, expected, sample_weight=weights)
    assert model.score(tmp_path / "store") == pytest.approx(score)
    assert model.score(da.from_array(X, 50), da.from_array(y, 7), weights) == pytest.approx(score)


def test_a_score_holds_neither_all_margins_nor_the_whole_target(traced_peak):
    X = np.random.default_rng(0).normal(size=(2**17, 2))
    y = X[:, 0] + np.arange(len(X)) % 2
    model = dprox.Lasso(0.05, memory="16MB").fit(X, y)
    expected = r2_score(y, model.predict(X))
    many = np.tile(X, (24, 1)), np.tile(y, 24)
    score, peak = traced_peak(lambda: model.score(*many))
    assert score == pytest.approx(expected)
    assert peak < many[1].nbytes


@pytest.mark.parametrize("place", ["threads", "cluster"])
def test_scores_in_batches_equal_scikit_learns(request, place):
    if place == "cluster":
        request.getfixturevalue("client")
    model, X = fitted("tasks")
    X, weights = np.tile(X, (10, 1)), np.arange(1200) % 3
    y = np.column_stack([1e6 + X[:, 0], np.full(len(X), 0.1)])
    expected = r2_score(y[:, 0], model.predict(X)[:, 0], sample_weight=weights) / 2
    chunked = da.from_array(X, 300)
    assert model.set_params(memory="70kB").score(chunked, y, weights) == pytest.approx(expected)
    y[1000, 0] = np.nan
    with pytest.raises(dprox.InputError, match="row 1000"):
        model.score(chunked, y)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_matched_by_name(frame):
    X, y = make_data(p=4)
    columns = dict(zip(NAMES, X.T, strict=True))
    model = dprox.Lasso(0.05).fit(frame(columns), y)
    others = {"id": [f"row {i}" for i in range(len(y))], **dict(reversed(columns.items()))}
    assert_allclose(model.predict(frame(others)), model.predict(X))
    assert model.score(frame(others), y) == pytest.approx(model.score(X, y))
    del others["c"]
    with pytest.raises(dprox.InputError, match="lacks the column 'c'"):
        model.predict(frame(others))


def test_stores_are_matched_by_name(tmp_path):
    X, y = make_data(p=4)
    model = dprox.Lasso(0.05).fit(pd.DataFrame(X, columns=NAMES), y)
    write_store(tmp_path / "mixed", [(X[:, [3, 0, 0, 2, 1]], y)], feature_names=list("dzacb"))
    assert_allclose(model.predict(tmp_path / "mixed"), model.predict(X))
    write_store(tmp_path / "renamed", [(X, y)], feature_names=list("abcz"))
    with pytest.raises(dprox.InputError, match="lacks the column 'd'"):
        model.predict(tmp_path / "renamed")


def test_an_ambiguous_name_is_refused():
    X, y = make_data(p=4)
    model = dprox.Lasso(0.05).fit(pd.DataFrame(X[:, :3], columns=list("abc")), y)
    with pytest.raises(dprox.InputError, match="'a'"):
        model.predict(pd.DataFrame(X, columns=list("abca")))


def test_multinomial_loss_on_two_classes_predicts_like_a_binary_model():
    X, y = make_data("logistic")
    model = dprox.GeneralizedLinearModel(0.02, loss="multinomial", tol=1e-10).fit(X, y)
    binary = dprox.SparseLogisticRegression(0.02, tol=1e-10).fit(X, y)
    assert_allclose(model.decision_function(X), binary.decision_function(X), atol=1e-4)


@pytest.mark.parametrize(
    ("spoil", "pattern"),
    [(lambda X: X + 1j, "Complex"), (lambda X: np.ma.array(X, mask=X > 2), "masked")],
)
def test_lazy_predictions_refuse_what_a_fit_refuses(spoil, pattern):
    model, X = fitted("squared")
    with pytest.raises(dprox.InputError, match=pattern):
        model.predict(da.from_array(spoil(X), chunks=50, asarray=False)).compute()


@pytest.mark.parametrize("form", [np.float32, np.int8, np.asfortranarray, csr_array, pd.DataFrame])
def test_small_data_is_predicted_alike_with_and_without_a_session(form, monkeypatch):
    X, y = make_data()
    model, X = dprox.Lasso(0.05).fit(X, y), np.round(4 * X)
    monkeypatch.setattr(margins, "_BLOCK_VALUES", 100)
    with monkeypatch.context() as patch:
        patch.delattr(margins, "Session")
        direct = model.predict(form(X))
    monkeypatch.setattr(margins, "_SMALL_BYTES", 0)
    for predicted in direct, model.predict(form(X)):
        np.testing.assert_allclose(predicted, X @ model.coef_ + model.intercept_, rtol=1e-12)


@pytest.mark.parametrize("form", ["array", "large", "dask", "table"])
def test_every_kind_of_data_takes_and_checks_offsets_alike(form, monkeypatch):
    X, y = make_data(p=4)
    frame = pd.DataFrame(X, columns=NAMES)
    model, offset = dprox.Lasso(0.05).fit(frame, y), np.linspace(-1, 1, len(X))
    data = {"dask": da.from_array(X, (50, 3)), "table": [frame]}.get(form, X)
    if form == "large":
        monkeypatch.setattr(margins, "_SMALL_BYTES", 0)
    else:
        monkeypatch.delattr(margins, "Session")
    for given in offset, offset[:, None], 0, 2.5:
        expected = X @ model.coef_ + model.intercept_ + np.ravel(given)
        assert_allclose(model.predict(data, given), expected)
    with pytest.raises(dprox.InputError, match="offset has 2 columns, not 1"):
        np.asarray(model.predict(data, np.column_stack([offset, offset])))
    offset[71] = np.inf
    place = "" if form == "dask" else " at row 71"
    message = f"offset contains NaN or infinity{place}"
    with pytest.raises(dprox.InputError, match="row 71 holds inf" if form == "large" else message):
        np.asarray(model.predict(data, offset))


def test_a_long_name_is_whole_in_a_message_and_a_huge_one_is_cut():
    name = "customer_satisfaction_score_rolling_average_30d"
    frame = pd.DataFrame({name.replace("30", "90"): [1.0, 2.0]})
    for wrong, shown in (name, f"'{name}',"), ("x" * 999, r"'x{100}'\.\.\."):
        with pytest.raises(dprox.InputError, match=f"no column called {shown}"):
            dprox.Lasso(penalty_factor={wrong: 0}).fit(frame, [1, 2])
