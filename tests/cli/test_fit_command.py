import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import zarr
from scipy.sparse import csr_array, save_npz
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression

from dprox import load
from dprox.cli import demo, fit

FIT = "fit houses.csv --target price"


def features(frame, target, **options):
    return pd.get_dummies(frame.drop(columns=target), prefix_sep="=", dtype=float, **options)


def dense(result, names):
    return np.array([result["coef"].get(str(name), 0) for name in names])


def l1_logistic(X, y, alpha):
    model = LogisticRegression(C=1 / (alpha * len(y)), l1_ratio=1, solver="saga", tol=1e-9)
    return model.set_params(max_iter=10_000, random_state=0).fit(X, y)


def test_a_raw_table_gives_the_standardised_lasso(dprox, houses):
    outcome = dprox(f"{FIT} --alpha 0.3 --tol 1e-12 --json")
    result, X = outcome.json, features(houses, "price")
    reference = Lasso(0.3, tol=1e-12).fit(X / X.std(ddof=0), houses.price)
    np.testing.assert_allclose(dense(result, X) * X.std(ddof=0), reference.coef_, atol=1e-5)
    assert result["intercept"] == pytest.approx(reference.intercept_, abs=1e-4)
    assert 0 < len(result["coef"]) == np.count_nonzero(reference.coef_) < X.shape[1]
    assert (result["alpha"], result["n_samples"], result["converged"]) == (0.3, 120, True)
    assert result["gap"] < 1e-9
    assert result["n_passes"] <= 3
    assert "standardised" in outcome.err
    assert all(word in outcome.err for word in ("passes", "gap", "GB/s"))


@pytest.mark.parametrize("solver", ["auto", "fista"])
def test_options_reach_the_solver(dprox, houses, solver):
    options = "--weight rooms --drop noise --drop town --l1-ratio 0.5 --no-standardize"
    result = dprox(f"{FIT} --alpha 9 {options} --tol 1e-12 --json --solver {solver}").json
    reference = ElasticNet(9, l1_ratio=0.5).fit(houses[["area"]], houses.price, houses.rooms)
    assert result["coef"] == {"area": pytest.approx(reference.coef_[0], rel=1e-5)}


def test_cross_validation_is_the_default(dprox, houses):
    best = dprox(f"{FIT} --json").json
    sparse = dprox(f"{FIT} --json --one-standard-error").json
    assert best["cv"]["folds"] == 5
    assert best["alpha"] == best["cv"]["alphas"][np.argmin(best["cv"]["errors"])]
    assert sparse["alpha"] > best["alpha"]
    assert sparse["cv"]["error"] <= best["cv"]["error"] + best["cv"]["standard_error"]
    assert "on 3 folds" in dprox(f"{FIT} --cv 3").out


def test_a_text_target_is_classified(dprox, houses):
    result = dprox("fit houses.csv --target town --alpha 0.02 --json").json
    assert (result["loss"], result["classes"]) == ("multinomial", ["Ayr", "Bath", "Cork"])
    assert np.argmax(result["coef"]["price"]) == 1


def test_a_target_of_two_numbers_gets_a_hint(dprox, houses):
    assert "--loss logistic" not in dprox(f"{FIT} --alpha 0.1").err
    houses.assign(price=houses.rooms % 2).to_csv("houses.csv")
    assert "--loss logistic" in dprox(f"{FIT} --alpha 0.1").err


def test_convert_info_and_fit_a_store(dprox, houses):
    assert "120" in dprox("convert houses.csv houses.zarr --target price").out
    info = dprox("info houses.zarr --json --memory 100MB").json
    assert (info["rows"], info["columns"], info["target"]) == (120, 6, "price")
    assert (info["layout"]["absent_chunks"], info["plan"]["memory_bytes"]) == (0, 10**8)
    from_file = dprox(f"{FIT} --alpha 0.3 --json").json
    assert dprox("fit houses.zarr --alpha 0.3 --json").json["coef"] == from_file["coef"]
    assert "is 'price', not 'rooms'" in dprox("fit houses.zarr --target rooms").error
    assert "--drop is for raw tables" in dprox("fit houses.zarr --drop rooms").error
    min(Path("houses.zarr/X").rglob("c.0.0")).unlink()
    assert dprox("info houses.zarr --json").json["layout"]["absent_chunks"] == 1
    assert "c.0.0" in dprox("fit houses.zarr").error


def test_a_users_own_zarr_group(dprox, houses):
    group, X = zarr.open_group("own.zarr", mode="w"), houses[["area", "rooms"]].to_numpy()
    group.create_array("X", data=X, chunks=(50, 2))
    assert "own.zarr" in dprox("fit own.zarr").error
    group.create_array("y", data=houses.price.to_numpy())
    result = dprox("fit own.zarr --alpha 1 --no-standardize --tol 1e-12 --json").json
    reference = Lasso(1, tol=1e-12).fit(X, houses.price)
    np.testing.assert_allclose(dense(result, ["x0", "x1"]), reference.coef_, rtol=1e-5)


def test_no_convergence_is_reported_and_still_saved(dprox, houses):
    outcome = dprox(f"{FIT} --alpha 0.01 --solver ista --max-iter 2 --json --out model")
    assert outcome.status == 3
    assert json.loads(outcome.out)["converged"] is False
    assert "did not converge" in outcome.err
    assert not load("model").result_.converged


def test_a_checkpoint_serves_the_same_file_and_no_other(dprox, houses):
    command = f"{FIT} --alpha 0.01 --solver ista --max-iter 3 --checkpoint saved"
    assert dprox(command).status == 3
    assert list(Path("saved").rglob("*.npz"))
    assert dprox(command).status in (0, 3)
    houses.assign(area=houses.area + 0.1).to_csv("houses.csv", index=False)
    assert "different data" in dprox(command).error


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv --target y", "absent.csv does not exist"),
        ("fit absent.zarr", "absent.zarr"),
        ("fit houses.csv", "--target"),
        ("fit houses.csv --target cost", "no column 'cost'"),
        (f"{FIT} --loss cubic", "'cubic'"),
        (f"{FIT} --loss logistic", "continuous"),
        (f"{FIT} --solver newton", "'newton'"),
        (f"{FIT} --memory lots", "'lots'"),
        (f"{FIT} --quantile 0.9", "--loss quantile"),
        (f"{FIT} --alpha 1 --one-standard-error", "--alpha"),
        (f"{FIT} --out absent/model", "folder does not exist"),
        (f"{FIT} --out houses.csv --overwrite", "is an input"),
        (f"{FIT} --scheduler nonsense://127.0.0.1:1", "Cannot reach the scheduler"),
        ("fit houses.csv --target town --loss squared", "number"),
        ("convert houses.csv houses.csv --target price", "already exists"),
        ("info houses.csv", "dprox convert"),
        ("predict houses.csv houses.csv --out out.csv", "not a dprox model"),
        ("report absent --out out.html", "absent"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(dprox, houses, tmp_path, command, message):
    before = Path("houses.csv").read_bytes()
    assert message in dprox(command).error
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize("role", ["--event", "--weight", "--offset", "--target"])
def test_text_in_a_role_gets_no_remedy_that_is_meant_for_features(dprox, houses, role):
    error = dprox(f"fit houses.csv --target price {role} town").error
    assert "not a plain number" in error and "--drop" not in error


def test_info_does_not_suggest_converting_what_cannot_be_converted(dprox):
    Path("sheet.xlsx").write_bytes(b"PK\x03\x04\0\0")
    assert "Excel" in dprox("info sheet.xlsx").error


@pytest.mark.parametrize("option", ["--alpha -1", "--alpha nan", "--cv 1", "--alpha 1 --cv 3"])
def test_bad_numbers_are_usage_errors(dprox, option):
    with pytest.raises(SystemExit, match="2"):
        dprox(f"{FIT} {option}")


def test_an_existing_output_is_refused_before_the_data_is_read(dprox, houses):
    Path("model").write_text("precious")
    assert "model already exists" in dprox("fit houses.csv --target absent --out model").error
    assert Path("model").read_text() == "precious"
    assert dprox(f"{FIT} --alpha 1 --out model --overwrite").status == 0
    assert load("model").alpha_ == 1


def test_termination_removes_the_scratch_store(dprox, houses, scratch, monkeypatch):
    def terminated(model, dataset):
        assert list(scratch.glob("dprox-*/data.zarr"))
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(fit, "fit_quietly", terminated)
    monkeypatch.setattr("dprox.data.tables.converting.datasets._HELD_SHARE", 2**60)
    assert dprox(FIT).status == 130


def test_names_cannot_steer_the_terminal(dprox, houses):
    houses.rename(columns={"area": "\x1b[2Jarea"}).to_csv("houses.csv", index=False)
    outcome = dprox(f"{FIT} --alpha 0.3")
    assert "\x1b" not in outcome.out
    assert r"\x1b[2Jarea" in outcome.out


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dprox", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "predict" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "dprox.cli" in imported
    assert not imported & {"numpy", "scipy", "dask", "zarr", "duckdb", "sklearn", "matplotlib"}


def test_fitting_and_predicting_a_store_import_no_needless_library(dprox, houses):
    assert dprox("convert houses.csv store --target price").status == 0
    script = (
        "import sys; from dprox.cli import main;"
        "assert not main('fit store --alpha 0.3 --out model'.split());"
        "assert not main('predict model store --out new.csv'.split());"
        "print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    imported = set(done.stdout.decode().splitlines()[-1].split())
    assert "zarr" in imported
    assert not imported & {"sklearn", "dask", "distributed", "duckdb", "matplotlib"}


def test_a_scheduler_gives_the_same_model(dprox, houses, cluster):
    here = dprox(f"{FIT} --alpha 0.3 --tol 1e-12 --json").json
    there = dprox(f"{FIT} --alpha 0.3 --tol 1e-12 --json --scheduler", cluster.scheduler_address)
    assert there.json["coef"] == pytest.approx(here["coef"], rel=1e-5)


def test_the_demo_finds_its_features_on_workers_that_listen_on_loopback(
    dprox, monkeypatch, scratch
):
    def listening():
        addresses = set()
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                addresses |= {c.laddr for c in process.net_connections() if c.status == "LISTEN"}
        return addresses

    def watched(model, dataset):
        opened.update(listening() - before)
        fit.fit_quietly(model, dataset)

    before, opened = listening(), set()
    monkeypatch.setattr(demo, "ROWS", 40_000)
    monkeypatch.setattr(demo, "fit_quietly", watched)
    outcome = dprox("demo")
    assert outcome.status == 0
    assert "Found 10 of the 10 true features" in outcome.out
    assert {address.ip for address in opened} == {"127.0.0.1"}
    assert not list(scratch.glob("d*"))


def test_prostate_gives_the_books_lasso(dprox, real_data):
    frame = pd.read_csv(real_data("prostate.csv"))
    book = json.loads(real_data("esl_table_3_3.json").read_text())
    names = book["terms"][1:]
    frame[names] = (frame[names] - frame[names].mean()) / frame[names].std()
    frame[frame.train].to_csv("train.csv")
    frame[~frame.train].to_csv("test.csv")
    result = dprox("fit train.csv --target lpsa --drop train --alpha 0.209 --out m --json").json
    np.testing.assert_allclose(
        [result["intercept"], *dense(result, names)], book["lasso"], atol=2e-3
    )
    scores = dprox("predict m test.csv --out out.csv --json").json
    assert scores["mse"] == pytest.approx(book["lasso_test_mse"], abs=2e-3)


def test_saheart_logistic_with_its_text_column(dprox, real_data):
    path = real_data("saheart.csv")
    result = dprox("fit --target chd --loss logistic --alpha 0.02 --tol 1e-10 --json", path).json
    X = features(frame := pd.read_csv(path), "chd", drop_first=True)
    reference = l1_logistic((X - X.mean()) / X.std(ddof=0), frame.chd, 0.02)
    assert result["coef"]["famhist=Present"] > 0
    np.testing.assert_allclose(dense(result, X) * X.std(ddof=0), reference.coef_[0], atol=1e-4)


def test_heart_scale_names_features_by_their_index(dprox, real_data):
    path = real_data("heart_scale.libsvm")
    result = dprox(
        "fit --loss logistic --alpha 0.02 --no-standardize --tol 1e-10 --json", path
    ).json
    X, y = load_svmlight_file(path)
    reference = l1_logistic(X.toarray(), y, 0.02)
    assert result["classes"] == [-1, 1]
    np.testing.assert_allclose(dense(result, range(1, 14)), reference.coef_[0], atol=1e-4)


def test_anndata_is_fitted_in_place(dprox, real_data):
    path = real_data("pbmc68k_reduced.zarr.zip")
    result = dprox("fit --target n_genes --alpha 30 --json", path).json
    assert (result["n_samples"], result["n_features"]) == (700, 765)
    assert result["coef"]
    assert not any(name.startswith("x") for name in result["coef"])


def test_npz_archives_hold_a_stores_members_or_a_sparse_matrix(dprox, houses):
    X, names = houses[["area", "rooms"]].to_numpy(), ["area", "rooms"]
    np.savez("a.npz", X=X, y=houses.price, weights=houses.rooms, feature_names=names)
    result = dprox("fit a.npz --alpha 1 --no-standardize --tol 1e-12 --json --out model").json
    reference = Lasso(1, tol=1e-12).fit(X, houses.price, houses.rooms)
    np.testing.assert_allclose(dense(result, names), reference.coef_, rtol=1e-5)
    save_npz("sparse.npz", csr_array(X))
    np.testing.assert_allclose(load("model").predict("sparse.npz"), reference.predict(X), rtol=1e-5)
    assert "no array 'cost'" in dprox("fit a.npz --target cost").error
    np.savez("pickled.npz", X=np.array([[{}]]), y=[1])
    assert "cannot read pickled.npz" in dprox("fit pickled.npz").error
    Path("cut.npz").write_bytes(Path("a.npz").read_bytes()[:-30])
    assert "cannot read cut.npz" in dprox("fit cut.npz").error


@pytest.mark.parametrize(("name", "columns"), [("colon.npz", 2000), ("riboflavin.npz", 4088)])
def test_real_npz_archives(dprox, real_data, name, columns):
    result = dprox("fit --alpha 0.1 --json", real_data(name)).json
    assert (result["n_features"], result["converged"]) == (columns, True)
    assert set(result["coef"]) & set(np.load(real_data(name))["feature_names"])


def test_the_summary_names_the_class_of_each_largest_effect(dprox, houses):
    houses.assign(spa=houses.town == "Bath").to_csv("towns.csv", index=False)
    lines = dprox("fit towns.csv --target town --alpha 0.1").out.splitlines()
    assert next(line.split() for line in lines if line.startswith("spa="))[2] == "Bath"
