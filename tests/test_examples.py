"""Each example runs, and shows what it claims."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
CLAIMS = {
    "churn_from_a_frame": lambda auc, effects, **_: (
        auc > 0.8 and effects.name[:3].tolist() == ["complaints", "plan=monthly", "abroad=True"]
    ),
    "compressed_sensing": lambda error, **_: error < 0.01,
    "feature_selection": lambda strongest, **_: strongest.tolist() == list(range(10)),
    "insurance_with_exposure": lambda errors, **_: max(errors.values()) < 0.06,
    "ista_vs_fista": lambda runs, **_: (
        runs["ISTA, 0.95/L"].n_iter > 4 * runs["FISTA, 0.95/L"].n_iter
    ),
    "iterates": lambda tracks, **_: np.allclose(tracks["ISTA"][-1], tracks["FISTA"][-1], atol=1e-3),
    "matrix_completion": lambda error, **_: error < 0.02,
    "out_of_core_lasso": lambda model, **_: np.flatnonzero(model.coef_).tolist() == [3, 70, 411],
    "step_schedules": lambda on_svm, **_: max(run.gap for run in on_svm.values()) < 0.05,
    "survival": lambda markers, concordance, **_: (
        list(markers) == [0, 1, 2, 3] and concordance > 0.7
    ),
}


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_example(name, tmp_path, monkeypatch):
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    assert CLAIMS[name](**runpy.run_path(str(EXAMPLES / f"{name}.py")))
    plt.close("all")
