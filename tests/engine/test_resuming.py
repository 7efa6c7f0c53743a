"""A driver that is killed or interrupted resumes from its checkpoint."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import faults
import numpy as np
import pytest
from faults import ALPHA, eventually, is_clean, relative_gap

import dprox
from dprox.data.matrices.dense import ArraySource
from dprox.errors import InputError
from dprox.fit import checkpoint
from dprox.fit.checkpoint import FILE_NAME
from dprox.fit.signatures import signature
from dprox.solvers.outcome import Certificate, Status
from dprox.solvers.path.progress import Progress
from dprox.solvers.problem.goals import Estimate, Goal

X, Y = faults.make_problem()
ONE_ENTRY_CHANGED = X.copy()
ONE_ENTRY_CHANGED[2345, 67] = 0
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return faults.write_problem(tmp_path_factory.mktemp("resuming") / "store", X, Y)


def lasso(store, **options):
    model = dprox.Lasso(alpha=ALPHA, **options).fit(store)
    return model.n_passes_, [(ALPHA, model.coef_, model.intercept_)]


def path(store, **options):
    fitted = dprox.path(store, alphas=5, eps=0.02, **options)
    points = zip(fitted.alphas, map(fitted.coef, range(5)), fitted.intercepts, strict=True)
    return fitted.n_passes, list(points)


def cross_validation(store, **options):
    model = dprox.LassoCV(alphas=3, eps=0.05, cv=2, **options).fit(store)
    return model.n_passes_, [(model.alpha_, model.coef_, model.intercept_)]


@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.parametrize("fit", [lasso, path, cross_validation])
def test_what_is_on_disk_at_any_moment_resumes_with_little_lost(
    store, tmp_path, monkeypatch, fit, solver
):
    monkeypatch.setattr(checkpoint, "TIME_SHARE", np.inf)  # these passes are quicker than a save
    moments = []

    def snapshot(record):
        moments.append(record.passes)
        shutil.copytree(tmp_path / "live", tmp_path / str(len(moments) - 1))

    total, _ = fit(store, solver=solver, checkpoint=tmp_path / "live", verbose=snapshot)
    for moment in {(len(moments) - 1) * fifth // 5 for fifth in range(6)}:
        passes, points = fit(store, solver=solver, checkpoint=tmp_path / str(moment))
        assert all(relative_gap(X, Y, *point, alpha) <= 1e-6 for alpha, *point in points)
        # One pass takes the column statistics again, one proves the saved solutions again,
        # and one picks up where the fit stood.
        assert round(moments[moment]) + passes <= total + 3


def test_a_finished_fit_is_only_proved_again(store, tmp_path):
    _, [(_, first, _)] = lasso(store, solver="fista", checkpoint=tmp_path)
    passes, [(_, second, _)] = lasso(store, solver="fista", checkpoint=tmp_path)
    assert passes == 2
    np.testing.assert_allclose(second, first, rtol=1e-12)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"X": ONE_ENTRY_CHANGED}, "different data"),
        ({"y": Y + (np.arange(len(Y)) == 4000)}, "different targets"),
        ({"sample_weight": np.arange(len(Y))}, "weights"),
        ({"alpha": 0.06}, "different alphas"),
        ({"standardize": True}, "different standardize"),
        ({"positive": True}, "different penalty"),
    ],
)
def test_a_checkpoint_of_another_fit_is_refused_and_kept(tmp_path, change, named):
    def fit(X=X, y=Y, sample_weight=None, alpha=ALPHA, **options):
        dprox.Lasso(alpha=alpha, checkpoint=tmp_path, **options).fit(X, y, sample_weight)

    fit()
    saved = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(InputError, match=named):
        fit(**change)
    assert (tmp_path / FILE_NAME).read_bytes() == saved


def test_a_dask_array_is_known_by_its_values_and_not_by_its_name(tmp_path):
    import dask.array as da

    def fit(values, name):
        lazy = da.from_array(values, chunks=(1000, 600), name=name)
        return dprox.Lasso(alpha=ALPHA, solver="fista", checkpoint=tmp_path).fit(lazy, Y)

    fit(X, "first")
    assert fit(X, "second").n_passes_ == 2
    with pytest.raises(InputError, match="different data"):
        fit(ONE_ENTRY_CHANGED, "first")


@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.parametrize("alphas", [[ALPHA], 4])
def test_data_that_changed_unnoticed_gets_its_own_answer(tmp_path, monkeypatch, solver, alphas):
    monkeypatch.setattr(ArraySource, "fingerprint", lambda source: "as behind HTTP")
    options = {"alphas": alphas, "eps": 0.1, "solver": solver}
    dprox.path(X, Y, checkpoint=tmp_path, **options)
    changed = 10 * X[:, ::-1]
    resumed, fresh = (dprox.path(changed, Y, checkpoint=c, **options) for c in (tmp_path, None))
    np.testing.assert_allclose(resumed.alphas, fresh.alphas)
    for k, alpha in enumerate(resumed.alphas):
        assert relative_gap(changed, Y, resumed.coef(k), resumed.intercepts[k], alpha) <= 1e-6


def test_the_values_in_a_users_own_part_tell_it_apart():
    class Part:
        def __init__(self, held):
            self.held, self.itself = held, self

    assert json.dumps(signature(Part([2]))) == json.dumps(signature(Part([2])))
    assert signature(Part([2])) != signature(Part([3]))


OWN_LOSS = """
SCALE, FLOOR = 1.0, 0.0
def bend():
    return 2.0
class Own(dprox.losses.Loss):
    shift = 3.0
    def value(self, target, margin):
        return self.steepness * self.error(target + self.shift, margin) ** 2 / 2 + FLOOR
    def derivative(self, target, margin):
        return self.steepness * self.error(target + self.shift, margin)
    @property
    def steepness(self):
        return 4.0 * SCALE * bend()
    @staticmethod
    def error(target, margin):
        return margin - 5.0 * target
"""


def fit_own_loss(source, folder):
    script = {"__name__": "script", "dprox": dprox}
    exec(source, script)
    model = dprox.GeneralizedLinearModel(loss=script["Own"](), alpha=ALPHA, checkpoint=folder)
    return model.fit(X[:200, :5], Y[:200])


@pytest.mark.parametrize("edited", ["1.0", "2.0", "3.0", "4.0", "5.0"])
def test_an_own_loss_whose_code_was_edited_gets_its_own_answer(tmp_path, edited):
    first, source = fit_own_loss(OWN_LOSS, tmp_path), OWN_LOSS.replace(edited, "6.0")
    resumed, fresh = fit_own_loss(source, tmp_path), fit_own_loss(source, None)
    assert (
        abs(resumed.result_.objective - fresh.result_.objective)
        <= resumed.dual_gap_ + fresh.dual_gap_
    )
    assert (resumed.intercept_, *resumed.coef_) != (first.intercept_, *first.coef_)


def test_a_refused_result_is_refused_again_from_its_checkpoint(tmp_path):
    below_zero = OWN_LOSS.replace("0.0", "-least")
    rows = np.column_stack([X[:200, :5], np.ones(200)])
    residual = np.linalg.lstsq(rows, 5 * Y[:200])[1].item() / 200
    least = 4 * (residual + 25 * Y[:200].var()) / 2  # between the best and the null objective
    for _ in range(2):
        with pytest.raises(InputError, match="Own is negative"):
            fit_own_loss(below_zero.replace("least", str(least)), tmp_path)


def test_a_restored_solution_is_a_claim_and_brings_no_proof():
    proof = Certificate(1.0, 0.0, None, True)
    solved = Estimate(np.arange(1), np.ones((2, 1)), 1.0, None, np.ones(1), proof, Status.CONVERGED)
    progress, restored = Progress(grid=np.array([2.0])), Progress()
    progress.close(Goal(0, 2.0), solved)
    restored.restore(progress.as_arrays())
    assert not restored.closed
    np.testing.assert_equal(restored.claimed, {Goal(0, 2.0): Estimate(solved.columns, solved.x)})


def test_a_path_saved_between_two_alphas_goes_on_from_the_last():
    progress, restored = Progress(grid=np.array([3.0, 2.0, 1.0])), Progress()
    proof = Certificate(1.0, 0.0, None, True)
    solved = Estimate(np.arange(1), np.ones((2, 1)), 1.0, None, np.ones(1), proof, Status.CONVERGED)
    progress.close(Goal(0, 3.0), solved)
    restored.restore(progress.as_arrays())
    np.testing.assert_equal(restored.latest, {Goal(0, 2.0): Estimate(solved.columns, solved.x)})


ENDLESS = """
import signal, sys, distributed, dprox, faults
from dprox.fit import checkpoint
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
checkpoint.TIME_SHARE = float("inf")  # every iteration is saved, however slow the disk
address, store, folder = sys.argv[1:]
client = distributed.Client(address)
def stall(folder, start):
    if (folder / "stall").exists():
        (folder / "stalled").touch()
        faults.eventually(lambda: not (folder / "stall").exists())
def report(record):
    if record.iteration == 5:
        open(f"{folder}/stall", "w").close()
options = dict(alpha=faults.ALPHA, solver="fista", memory="2MB", checkpoint=folder, verbose=report)
dprox.Lasso(**options).fit(faults.trapped(store, folder, stall))
"""


@pytest.mark.parametrize("fatal", [signal.SIGINT, signal.SIGKILL])
def test_a_driver_that_ends_mid_pass_frees_the_workers_and_resumes(client, store, tmp_path, fatal):
    command = [sys.executable, "-c", ENDLESS, client.scheduler.address, store, tmp_path]
    with subprocess.Popen(command, cwd=Path(__file__).parent) as driver:
        try:
            eventually((tmp_path / "stalled").exists)
            reads = len(faults.readers(tmp_path))
            driver.send_signal(fatal)
            assert driver.wait() == -fatal
            eventually(lambda: not any(client.run(faults.open_fits).values()))
        finally:
            driver.kill()
            (tmp_path / "stall").unlink(missing_ok=True)
    eventually(lambda: is_clean(client))
    assert len(faults.readers(tmp_path)) - reads <= 2  # each worker stopped within its block
    objectives = []
    follow = {"solver": "fista", "verbose": lambda record: objectives.append(record.objective)}
    _, [(_, *point)] = lasso(faults.trapped(store, tmp_path), checkpoint=tmp_path, **follow)
    assert relative_gap(X, Y, *point) <= 1e-6
    assert objectives[0] < 0.9 * Y.var() / 2


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_few_seeds_of_the_soak():
    command = [sys.executable, "-m", "benchmarks.soak", "--fits", "5", "--repeatable"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "5 of 5 right" in done.stdout
    assert "kill" in done.stdout.splitlines()[-1]
