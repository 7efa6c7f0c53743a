"""A user's script, with the types that an editor must show for it. `mypy` checks it; nothing runs.

A line that must be refused has a comment that ignores the error, and an unused one is an error.
"""

# mypy: warn-unused-ignores
from pathlib import Path
from typing import Any, assert_type

import dask.array
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy.sparse import csr_array

import dprox
from dprox.models.results import Result

Array = NDArray[Any]


def estimators(X: Array, y: Array, lazy: dask.array.Array) -> None:
    model = assert_type(dprox.LassoCV(cv=3, memory="2GB").fit(X, y), dprox.LassoCV)
    assert_type(model.coef_, Array)
    assert_type(model.intercept_, float | Array)
    assert_type(model.dual_gap_, float | None)
    assert_type(model.mse_path_, Array)
    assert_type(model.result_.converged, bool)
    assert_type(model.at(0.1).curve_.mean, Array)
    assert_type(model.coefficients(), dict[str, Array])
    assert_type(model.score(X, y), float)
    assert_type(model.predict("flats.csv"), Array)
    assert_type(model.predict(lazy), dask.array.Array)
    classifier = dprox.SparseLogisticRegression(0.1).fit(Path("flats.csv"), "sold")
    assert_type(classifier.predict_proba("flats.csv", missing="mean"), Array)
    assert_type(classifier.decision_function("flats.csv"), Array)
    model.predict(X, ofset=y)  # type: ignore[call-overload]
    dprox.Lasso(alpha="1")  # type: ignore[arg-type]


def parts() -> None:
    dprox.GeneralizedLinearModel(
        loss=dprox.losses.Huber(2.0),
        penalty=dprox.penalties.GroupL1([["area", "town"]], weights={0: 2.0}),
        solver=dprox.solvers.Fista(step=0.5, restart=dprox.restarts.Never()),
    )


def functions(X: Array, y: Array) -> None:
    path = dprox.path(X, y, standardize=True)
    assert_type(path.coefs, csr_array)
    assert_type(path.coef(0), Array)
    assert_type(path.result, Result)
    assert_type(dprox.plots.coefficient_path(path), Axes)
    dprox.path(X, y, standardise=True)  # type: ignore[call-arg]
    data = dprox.open_dataset("flats.csv", target="rent", min_count=5, interact=[("a", "b")])
    assert_type(data.feature_names, Array | None)
    dprox.open_dataset("flats.csv", min_count="5")  # type: ignore[arg-type]
    assert_type(dprox.TableEncoder(min_count=5).fit("flats.csv").get_feature_names_out(), Array)
    assert_type(dprox.minimize(lambda x: (x @ x, 2 * x), [1.0], step=0.1).x, Array)
    dprox.load("model.dprox").at("1")  # type: ignore[arg-type]
    assert_type(
        dprox.fit_traits({"height": dprox.LassoCV()}, "cohort.bed")["height"], dprox.LassoCV
    )
    dprox.convert("flats.csv", "flats.zarr", "rent", min_cuont=5)  # type: ignore[call-arg]
    dprox.minimize(lambda x: (x @ x, 2 * x), [1.0], average="yes")  # type: ignore[arg-type]
