import json
import pickle
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_oracles import make_data
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import dprox
from dprox import losses, penalties, restarts, solvers, steps
from dprox.data.opening import open_dataset

NAMES = ["a", "<b>", "größe", "d e"]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model"


@pytest.fixture(scope="module")
def saved_bytes(tmp_path_factory):
    file = tmp_path_factory.mktemp("models") / "model"
    dprox.LassoCV(alphas=3).fit(*make_data()).save(file)
    return file.read_bytes()


def rewritten(file, content, old, new):
    """The model file with a piece of its header replaced."""
    file.write_bytes(content)
    arrays = dict(np.load(file))
    header = arrays["header"].tobytes().decode()
    assert old in header
    arrays["header"] = np.frombuffer(header.replace(old, new).encode(), np.uint8)
    with file.open("wb") as stream:
        np.savez(stream, **arrays)
    return file


@pytest.mark.parametrize(
    ("model", "loss"),
    [
        (dprox.Lasso(0.1, penalty_factor=[0, 1, np.inf, 2]), "squared"),
        (dprox.ElasticNet(np.float32(0.125), standardize=True), "squared"),
        (dprox.LassoCV(alphas=[0.1, 0]), "squared"),
        (dprox.ElasticNetCV(alphas=3, l1_ratio=[0.5, 1]), "squared"),
        (dprox.SparseLogisticRegression(class_weight={"x": 2}), "logistic"),
        (dprox.SparseLogisticRegressionCV(alphas=2, eps=0.1, cv=2), "multinomial"),
        (dprox.GeneralizedLinearModel(0.1, loss=losses.Huber(2), penalty=penalties.L1(2)), "huber"),
        (
            dprox.GeneralizedLinearModelCV(
                loss="poisson", penalty=penalties.GroupL1([[0, 3], [1, 2]]), alphas=2, cv=2
            ),
            "poisson",
        ),
    ],
)
def test_a_loaded_model_predicts_reports_and_refits_like_the_saved_one(file, model, loss):
    X, y = make_data(loss, p=4)
    frame = pd.DataFrame(X, columns=NAMES)
    y = pd.Series(np.array(["x", "y", "z"])[y]) if loss in ("logistic", "multinomial") else y
    model.fit(frame, y).save(file)
    loaded = dprox.load(file)
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.result_ == model.result_
    assert_array_equal(loaded.predict(frame[NAMES[::-1]]), model.predict(frame), strict=True)
    if hasattr(model, "curve_"):
        assert_array_equal(loaded.curve_.errors, model.curve_.errors)
        assert_array_equal(loaded.path_.coef(1), model.path_.coef(1))
    assert_array_equal(loaded.fit(frame, y).coef_, model.coef_)


def test_the_encoding_is_kept(file):
    encoding = {"columns": [{"name": "array", "levels": ["a", None]}], "object": 1.5}
    dprox.Lasso().fit(replace(open_dataset(*make_data()), encoding=encoding)).save(file)
    assert dprox.load(file).encoding_ == encoding


@pytest.mark.parametrize("cv", [KFold(3), np.arange(120) % 3], ids=["splitter", "labels"])
def test_what_belongs_to_one_run_is_not_saved(file, tmp_path, cv):
    X, y = make_data()
    options = {"verbose": [].append, "checkpoint": tmp_path / "state", "memory": "1GB"}
    dprox.LassoCV(alphas=2, cv=cv, **options).fit(X, y).save(file)
    loaded = dprox.load(file)
    assert (loaded.verbose, loaded.checkpoint, loaded.memory) == (False, None, None)
    with pytest.raises(dprox.InputError, match=r"cv held .* (KFold|ndarray).*set_params\(cv="):
        loaded.fit(X, y)


@dataclass(frozen=True)
class OwnCounts(losses.Poisson):
    pass


class OwnRobust(losses.Huber):
    pass


class L1(penalties.L1):
    """A user's class with the name of one of dprox's."""


def test_own_classes_are_never_rebuilt_from_a_file(file):
    X, y = make_data("poisson")
    model = dprox.GeneralizedLinearModel(0.1, loss=OwnRobust(), penalty=L1()).fit(X, y)
    model.save(file)
    loaded = dprox.load(file)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert not isinstance(loaded.loss, OwnRobust)
    with pytest.raises(dprox.InputError, match=r"penalty held .* L1,"):
        loaded.fit(X, y)


@pytest.mark.parametrize(
    "solver",
    [
        *(make() for make in solvers.BY_NAME.values()),
        solvers.Fista(steps.PowerIteration(), steps.OffNearOptimum(), restarts.Stall(patience=3)),
        solvers.Fista(0.01, restart="none"),
        solvers.Subgradient(steps.Staged(large=0.5, hold=7)),
        solvers.SGD(step=0.1, adaptive=steps.Adam()),
    ],
    ids=lambda solver: type(solver).__name__,
)
def test_a_solver_object_is_kept_with_its_parts(file, solver):
    dprox.Lasso().fit(*make_data()).set_params(solver=solver).save(file)
    assert dprox.load(file).solver == solver


class OwnRestart(restarts.Gradient):
    pass


def test_a_solver_with_an_own_part_loads_and_names_that_part(file):
    X, y = make_data()
    model = dprox.Lasso(0.1, solver=solvers.Fista(restart=OwnRestart())).fit(X, y)
    model.save(file)
    loaded = dprox.load(file)
    assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(dprox.InputError, match=r"solver held .* OwnRestart,"):
        loaded.fit(X, y)


def test_classes_of_bytes_stay_bytes(file):
    X, y = make_data("logistic")
    model = dprox.SparseLogisticRegression().fit(X, np.array([b"no", b"\xffyes"], object)[y])
    model.save(file)
    assert_array_equal(dprox.load(file).predict(X), model.predict(X), strict=True)


def test_an_own_link_must_be_passed_to_load(file):
    X, y = make_data("poisson")
    model = dprox.GeneralizedLinearModel(0.1, loss=OwnCounts()).fit(X, y)
    model.save(file)
    with pytest.raises(dprox.InputError, match=r"OwnCounts.*load\(path, loss="):
        dprox.load(file).predict(X)
    with pytest.raises(dprox.InputError, match="'OwnCounts', not 'OwnRobust'"):
        dprox.load(file, loss=OwnRobust())
    assert_array_equal(dprox.load(file, loss=OwnCounts()).predict(X), model.predict(X))


def test_an_existing_file_is_replaced_only_if_asked(file):
    model = dprox.Lasso().fit(*make_data())
    file.write_text("precious")
    with pytest.raises(dprox.InputError, match="already exists"):
        model.save(file)
    assert file.read_text() == "precious"
    model.save(file, overwrite=True)
    assert dprox.load(file).alpha_ == 1


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(file, monkeypatch):
    def fill_the_disk(stream, **_):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    file.write_text("precious")
    monkeypatch.setattr(np, "savez_compressed", fill_the_disk)
    with pytest.raises(dprox.InputError, match="No space left"):
        dprox.Lasso().fit(*make_data()).save(file, overwrite=True)
    assert file.read_text() == "precious"
    assert list(file.parent.iterdir()) == [file]


def test_nothing_to_save_or_to_load(file):
    with pytest.raises(NotFittedError):
        dprox.Lasso().save(file)
    with pytest.raises(dprox.InputError, match="No such file"):
        dprox.load(file)
    with pytest.raises(dprox.InputError, match="folder does not exist"):
        dprox.Lasso().fit(*make_data()).save(file / "model")


@pytest.mark.parametrize(
    "write",
    [
        lambda stream: None,
        lambda stream: stream.write(json.dumps({"coef": [1]}).encode()),
        lambda stream: pickle.dump(dprox.Lasso(), stream),
        lambda stream: np.save(stream, np.ones(3)),
        lambda stream: np.savez(stream, coef=np.ones(3)),
        lambda stream: np.savez(stream, header=np.array([{"a": 1}])),
    ],
)
def test_foreign_files_are_refused(file, write):
    with file.open("wb") as stream:
        write(stream)
    with pytest.raises(dprox.InputError, match="not a dprox model file"):
        dprox.load(file)


@pytest.mark.parametrize(
    ("old", "new", "pattern"),
    [
        ('"version": 2', '"version": 3', "has format 3; this dprox reads formats 1 to 2"),
        ('"LassoCV"', '"pathlib.Path"', "damaged"),
        ('"Squared"', '"test_model_files.OwnCounts"', "damaged"),
        ('"alpha_"', '"predict"', "damaged"),
        ('"eps"', '"checkpoint"', "damaged"),
        ('"n_features_in_", 8', '"n_features_in_", 9', "damaged"),
    ],
)
def test_a_header_that_does_not_fit_is_refused(file, saved_bytes, old, new, pattern):
    with pytest.raises(dprox.InputError, match=pattern):
        dprox.load(rewritten(file, saved_bytes, old, new))


@given(place=st.floats(0, 1, exclude_max=True), truncate=st.booleans())
def test_damage_is_refused_or_harmless(tmp_path_factory, saved_bytes, place, truncate):
    file, at = tmp_path_factory.getbasetemp() / "damaged-model", int(place * len(saved_bytes))
    file.write_bytes(saved_bytes)
    expected = dprox.load(file).coef_
    rest = b"" if truncate else bytes([saved_bytes[at] ^ 0xFF]) + saved_bytes[at + 1 :]
    file.write_bytes(saved_bytes[:at] + rest)
    try:
        assert_array_equal(dprox.load(file).coef_, expected)
    except dprox.InputError as error:
        assert "damaged" in str(error)
