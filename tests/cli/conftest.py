import json
import tempfile
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from dprox.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The message of a refusal, which must be its last line."""
        assert (self.status, self.out) == (1, "")
        assert "Traceback" not in self.err
        assert self.err.splitlines()[-1].startswith("dprox: error: ")
        return self.err.splitlines()[-1]


@pytest.fixture
def scratch(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def dprox(capsys, monkeypatch, tmp_path, scratch):
    """Runs a command line in an empty folder, and checks that it leaves no scratch store."""
    monkeypatch.chdir(tmp_path)

    def run(words, *more):
        status = main([*words.split(), *map(str, more)])
        assert not list(scratch.glob("dprox-*"))
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def houses(tmp_path):
    """A table in mixed units with a text column, saved as houses.csv."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "area": random.normal(900, 200, 120).round(1),
            "rooms": random.integers(1, 7, 120),
            "noise": random.normal(0, 0.01, 120).round(5),
            "town": random.choice(["Ayr", "Bath", "Cork"], 120),
        }
    )
    signal = 0.02 * frame.area + 2 * frame.rooms + 8 * (frame.town == "Bath")
    frame["price"] = (signal + random.normal(0, 2, 120)).round(2)
    frame.to_csv(tmp_path / "houses.csv", index=False)
    return frame
