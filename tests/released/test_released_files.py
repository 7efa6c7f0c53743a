"""Stores, models and checkpoints that release 0.1 wrote open, and give the results it gave."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import released_cases as cases

import dprox

FITS = cases.FINISHED | cases.INTERRUPTED


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("0.1"), tmp_path / "files"))


def assert_as_recorded(name, found, tolerance):
    with np.load("results.npz") as recorded:
        for key, values in found.items():
            expected = recorded[f"{name} {key}"]
            np.testing.assert_allclose(values, expected, tolerance, tolerance, err_msg=key)


@pytest.mark.parametrize("name", cases.COMMAND_MODELS)
def test_the_command_line_predicts_and_reports_as_before(name):
    assert_as_recorded(name, cases.command_predictions(name), 1e-9)
    cases.command(f"report {name}.model --out report.html")
    assert "</html>" in Path("report.html").read_text()


@pytest.mark.parametrize("name", cases.PYTHON_MODELS)
def test_estimators_predict_as_before(name):
    assert_as_recorded(name, cases.python_predictions(dprox.load(f"{name}.model")), 1e-9)


@pytest.mark.parametrize("name", cases.COMMAND_MODELS)
def test_a_model_that_is_saved_again_predicts_as_before(name):
    dprox.load(f"{name}.model").save(f"{name}.model", overwrite=True)
    assert_as_recorded(name, cases.command_predictions(name), 1e-9)


@pytest.mark.parametrize("store", cases.STORES)
def test_stores_give_the_same_fit(store):
    assert_as_recorded(store, cases.store_fit(store), 1e-4)


@pytest.mark.parametrize("name", FITS)
def test_checkpoints_resume_to_the_same_result(name):
    result, found = FITS[name](checkpoint=name)
    assert result.converged
    assert_as_recorded(name, found, 1e-3)


@pytest.mark.parametrize("name", ["finished_store", "mid_path_fista", "mid_cv_fista"])
def test_checkpoints_save_the_work_that_they_hold(name):
    """Each step of FISTA is a pass, so the passes show where a fit began."""
    assert FITS[name](checkpoint=name)[0].n_passes < FITS[name]()[0].n_passes
