import os

import numpy as np
import pytest
from faults import full_disk

from dprox.errors import InputError
from dprox.fit import checkpoint
from dprox.fit.checkpoint import FILE_NAME, Checkpoint

IDENTITY = {"data": "abc", "alphas": [1.0, 0.1], "tol": float("nan")}


@pytest.fixture
def saved(tmp_path):
    Checkpoint(tmp_path, IDENTITY).save({"x": np.arange(3.0)})
    return tmp_path


def test_a_state_comes_back_as_it_was_saved(saved):
    assert Checkpoint(saved / "new", IDENTITY).load() is None
    np.testing.assert_equal(Checkpoint(saved, IDENTITY).load(), {"x": np.arange(3.0)})


def test_another_fit_is_refused_by_what_differs_and_nothing_is_lost(saved):
    with pytest.raises(InputError, match="different data, alphas: delete it"):
        Checkpoint(saved, IDENTITY | {"data": "abd", "alphas": [1.0]}).load()
    assert Checkpoint(saved, IDENTITY).load() is not None


def test_another_format_is_refused(saved, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(checkpoint, "VERSION", 3)
        Checkpoint(saved, IDENTITY).save({})
    with pytest.raises(InputError, match="has format 3, but this dprox reads formats 1 and 2"):
        Checkpoint(saved, IDENTITY).load()


@pytest.mark.parametrize("length", [0, 10, 200, -1])
def test_a_truncated_file_is_refused(saved, length):
    (saved / FILE_NAME).write_bytes((saved / FILE_NAME).read_bytes()[:length])
    with pytest.raises(InputError, match="is damaged"):
        Checkpoint(saved, IDENTITY).load()


def test_a_pickle_in_the_file_is_not_run(saved):
    class Touch:
        def __reduce__(self):
            return os.mkdir, (saved / "ran",)

    np.savez(saved / FILE_NAME, __header__=np.array(Touch()))
    with pytest.raises(InputError, match="is damaged"):
        Checkpoint(saved, IDENTITY).load()
    assert not (saved / "ran").exists()


def test_a_full_disk_keeps_the_last_state(saved):
    with pytest.warns(RuntimeWarning, match="not updated: File too large"), full_disk(room=2**20):
        Checkpoint(saved, IDENTITY).save({"x": np.zeros(2**18)})
    assert os.listdir(saved) == [FILE_NAME]
    assert Checkpoint(saved, IDENTITY).load()["x"].tolist() == [0, 1, 2]


def test_an_unusable_directory_is_refused_at_the_start(saved):
    with pytest.raises(InputError, match="cannot write checkpoints in"):
        Checkpoint(saved / FILE_NAME, IDENTITY)


def test_saving_is_due_when_it_costs_a_small_share_of_the_time(tmp_path, monkeypatch):
    clock = iter([0, 0, 1, 19, 20])
    monkeypatch.setattr(checkpoint, "monotonic", lambda: next(clock))
    store = Checkpoint(tmp_path, IDENTITY)
    assert store.due()
    store.save({})
    assert [store.due(), store.due()] == [False, True]
