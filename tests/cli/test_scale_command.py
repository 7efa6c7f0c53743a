import json

import numpy as np
import pytest

from dprox.cli import main
from dprox.data.store import write_store
from dprox.engine.fit_timing import FitTiming, TimedStep


def test_generated_data_is_fixed_when_strong_and_grows_when_weak(cluster, capsys, tmp_path):
    options = ["--size", "4MiB", "--points", "3", "--json", "--out", str(tmp_path / "plot.png")]
    assert main(["scale", "--scheduler", cluster.scheduler_address, *options]) == 0
    tables = json.loads(capsys.readouterr().out)
    sizes = {kind: [(r["workers"], r["bytes"] / 2**20) for r in t] for kind, t in tables.items()}
    assert sizes == {"strong": [(1, 4), (2, 4)], "weak": [(1, 4), (2, 8)]}
    one, two = tables["strong"]
    assert two["efficiency"] == pytest.approx(one["seconds"] / two["seconds"] / 2)
    assert min(two["reading"], two["computing"], two["waiting"]) > 0
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_weak_scaling_on_a_store_reads_a_share_of_it(cluster, capsys, tmp_path):
    store = write_store(tmp_path / "store", [(np.ones((2000, 500)), np.ones(2000))])
    assert main(["scale", str(store), "--scheduler", cluster.scheduler_address]) == 0
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines() if "%" in line]
    assert rows == [["1", "0.008"], ["2", "0.008"], ["1", "0.004"], ["2", "0.008"]]


def test_a_whole_fit_is_timed_on_each_number_of_workers(cluster, capsys, tmp_path):
    X = np.random.default_rng(0).standard_normal((500, 4))
    store = write_store(tmp_path / "store", [(X, X[:, 0] + X[::-1, 1])])
    options = ["--fit", "--json", "--out", str(tmp_path / "plot.png")]
    assert main(["scale", str(store), "--scheduler", cluster.scheduler_address, *options]) == 0
    report = json.loads(capsys.readouterr().out)
    one, two = report["fits"]
    assert (one["workers"], two["workers"]) == (1, 2)
    assert one["predicted"] == pytest.approx(one["seconds"])
    assert 0 < one["driver"] / one["seconds"] < report["serial_share"] < 1
    assert 1 <= report["largest_speed_up"] <= 1 / report["serial_share"]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_workers_shorten_a_step_only_until_each_piece_has_one():
    steps = [TimedStep(True, 65.0, 64.0, pieces=64), TimedStep(False, 13.0, 12.0, pieces=6)]
    timing = FitTiming(workers=1, threads=1, seconds=80.0, steps=steps)
    assert timing.serial == 4
    assert [timing.predicted(n) for n in (4, 32, np.inf)] == [4 + 16 + 4, 4 + 2 + 2, 4 + 1 + 2]


@pytest.mark.parametrize(
    "options",
    [
        ["--size", "big"],
        ["--out", "plot.svg"],
        ["no-such-store"],
        ["--fit"],
        ["--loss", "logistic"],
    ],
)
def test_bad_options_are_refused_before_a_cluster_starts(options, capsys):
    assert main(["scale", *options]) == 1
    assert options[-1] in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--workers", "--fewest", "--points"])
def test_counts_are_checked_as_in_other_commands(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["scale", option, "0"])
    assert f"{option}: must be at least 1, not 0" in capsys.readouterr().err
