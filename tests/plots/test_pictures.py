import io
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from dprox import InputError, LassoCV, path, plots
from dprox.models.results import Curve, Path
from dprox.solvers.outcome import Record

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
HISTORY = [Record(k, 2 * k, k / 8, 1.0, max(k, 1) ** -2, None, 0.5, k == 7) for k in range(50)]


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="svg")


def labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("against", "last"), [("iterations", 49), ("passes", 98), ("seconds", 6.125)]
)
def test_convergence_fits_the_slope(ax, against, last):
    plots.convergence({"fista": HISTORY}, against, ax)
    assert labels(ax) == ["fista, slope -2.00"]
    assert ax.lines[0].get_xdata()[-1] == last


@pytest.mark.parametrize(
    "history", [[], [Record(0, 1, 0.1, 1.0, 0.0)], [Record(1, 1, 0.1, 1.0, None, 0.1)]]
)
def test_convergence_of_a_run_too_short_for_a_slope(ax, history):
    assert plots.convergence(history, ax=ax).get_legend() is None


def test_restarts_are_marked(ax):
    assert_allclose(plots.step_sizes(HISTORY, ax).lines[1].get_xydata(), [[7, 0.5]])


def test_path_names_stay_text(ax):
    coefs = csr_array([[0.0, 0, 0, 0, 0, 0], [0, 3, -2, 0, 0, 0]])
    names, classes = np.array([r"$\bad{$", "_hidden", "unused"]), np.array(["a", "b"])
    path = Path(np.array([1.0, 0.0]), coefs, np.zeros((2, 2)), np.zeros(2), None, names, classes)
    assert labels(plots.coefficient_path(path, ax)) == [r"$\bad{$ (b)", "_hidden (a)"]


def test_an_empty_path(ax):
    path = Path(np.ones(1), csr_array((1, 3)), np.zeros(1), np.zeros(1), None)
    assert not plots.coefficient_path(path, ax).lines


def test_validation_curve_marks_both_choices(ax):
    curve = Curve(np.array([1.0, 0.1, 0.01]), np.array([[5, 5], [2, 2.2], [1.5, 2.5]]), "error")
    marks = labels(plots.validation_curve(curve, ax))[1:]
    assert marks == ["lowest: alpha = 0.01", "within one s.e.: alpha = 0.1"]


def test_bad_arguments_are_refused(ax):
    with pytest.raises(InputError, match="two coordinates"):
        plots.iterates(np.sum, [[1, 2, 3]], ax)
    with pytest.raises(InputError, match="against must be"):
        plots.convergence(HISTORY, "bytes", ax)


@pytest.mark.parametrize(
    ("plot", "wanted"),
    [("coefficient_path", "path_"), ("path_convergence", "path_"), ("validation_curve", "curve_")],
)
def test_a_model_in_place_of_its_path_is_refused_with_the_remedy(ax, plot, wanted):
    with pytest.raises(InputError, match=f"model's {wanted}, but was given a LassoCV"):
        getattr(plots, plot)(LassoCV(), ax)


def test_convergence_takes_a_path_and_refuses_what_has_no_history(ax):
    X = np.random.default_rng(0).normal(size=(50, 3))
    fitted = path(X, X[:, 0], 3, solver="fista")
    plots.convergence(fitted, "passes", ax)
    assert ax.lines[0].get_xdata()[-1] == fitted.result.history[-1].passes
    with pytest.raises(InputError, match="was given a LassoCV without a history"):
        plots.convergence(LassoCV(), ax=ax)


def test_effects_are_ranked_at_the_chosen_alpha(ax):
    coefs, names = csr_array([[0, 0.1, 0], [5, 0.2, 0], [90, 0.3, 1]]), np.array(list("abc"))
    given = np.array([4.0, 2, 1]), coefs, np.zeros(3), np.zeros(3), None, names
    path = Path(*given, deviations=np.array([0.1, 10, 1]))
    plots.coefficient_path(path, ax, effects=True, alpha=2)
    assert labels(ax) == ["b", "a", "c", "chosen alpha"]
    assert_allclose(ax.lines[0].get_ydata(), [1, 2, 3])


def test_a_paths_gaps_are_drawn_against_the_tolerance(ax):
    result = SimpleNamespace(null_objective=2.0, tol=1e-6)
    path = Path(np.array([2.0, 1]), csr_array((2, 1)), np.zeros(2), np.array([0, 1e-3]), result)
    assert labels(plots.path_convergence(path, ax))[1] == "tolerance, 1e-06"
    assert_allclose(ax.lines[0].get_ydata(), [0, 5e-4])
