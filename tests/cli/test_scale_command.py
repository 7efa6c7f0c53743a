import json

import numpy as np
import pytest

from dprox.cli import main
from dprox.data.store import write_store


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


@pytest.mark.parametrize(
    "options", [["--workers", "0"], ["--size", "big"], ["--out", "plot.svg"], ["no-such-store"]]
)
def test_bad_options_are_refused_before_a_cluster_starts(options, capsys):
    assert main(["scale", *options]) == 1
    assert options[-1] in capsys.readouterr().err
