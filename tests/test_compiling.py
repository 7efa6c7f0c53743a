"""The cache of compiled kernels."""

import importlib
import os
import sys
import tempfile

import pytest
from numba.core import config

from dprox import compiling

SOURCES = {
    "constants": "OFFSET = 1",
    "inner": """
from typing import NamedTuple
from dprox.compiling import njit

class Pair(NamedTuple):
    first: int
    second: int

@njit(fastmath=False)
def double(x):
    return 2 * x

@njit()
def unused(x):
    return 7
""",
    "overloads": """
from numba.extending import overload

def bonus():
    raise TypeError

@overload(bonus)
def compile_bonus():
    return lambda: 100
""",
    "outer": """
from dprox.compiling import njit
from kernels.constants import OFFSET
from kernels.inner import double
from kernels.overloads import bonus

@njit(cache=True)
def total(pair):
    return double(pair.first) + OFFSET + bonus()
""",
}


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """A user with an empty home and an empty temporary folder."""
    home, temporary = tmp_path / "home", tmp_path / "tmp"
    home.mkdir(0o755)
    temporary.mkdir()
    temporary.chmod(0o1777)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    config.reload_config()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    compiling.cache_folder.cache_clear()
    yield home / ".cache" / "dprox", temporary / f"dprox-kernels-{os.geteuid()}"
    monkeypatch.undo()
    config.reload_config()
    compiling.cache_folder.cache_clear()


@pytest.fixture
def run(tmp_path, monkeypatch, folders):
    """Installs the kernels with one edit, and gives their result and whether it was cached."""
    (tmp_path / "kernels").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def install_and_run(old="", new=""):
        for name, source in SOURCES.items():
            (tmp_path / "kernels" / f"{name}.py").write_text(source.replace(old, new))
        importlib.invalidate_caches()
        try:
            total = importlib.import_module("kernels.outer").total
            return total(sys.modules["kernels.inner"].Pair(10, 20)), bool(total.stats.cache_hits)
        finally:
            for name in [name for name in sys.modules if name.split(".")[0] == "kernels"]:
                del sys.modules[name]

    return install_and_run


def test_a_kernel_is_compiled_again_only_if_what_it_uses_has_changed(run):
    assert run() == (121, False)
    assert run() == (121, True)
    assert run("return 7", "return 8") == (121, True)
    assert run("def total", "# A comment\ndef total") == (121, True)
    assert run("2 * x", "3 * x") == (131, False)
    assert run("OFFSET = 1", "OFFSET = 2") == (122, False)
    assert run("lambda: 100", "lambda: 200") == (221, False)
    assert run("first: int\n    second", "second: int\n    first") == (141, False)
    assert run("fastmath=False", "fastmath=True") == (121, False)


def test_a_damaged_kernel_is_replaced(run, folders):
    run()
    (file,) = folders[0].iterdir()
    file.write_bytes(file.read_bytes()[:100])
    assert [run(), run()] == [(121, False), (121, True)]


def test_without_a_home_kernels_are_kept_in_the_temporary_folder(folders, monkeypatch):
    monkeypatch.setenv("HOME", os.devnull)
    assert compiling.cache_folder() == folders[1]


def test_kernels_run_with_no_folder_at_all(run, monkeypatch):
    monkeypatch.setenv("HOME", os.devnull)
    monkeypatch.setattr(tempfile, "tempdir", os.devnull)
    assert run() == (121, False)
    assert compiling.cache_folder() is None


@pytest.mark.parametrize(("level", "mode"), [(".", 0o1777), (".", 0o775), ("..", 0o777)])
def test_a_folder_that_others_can_write_is_not_used(folders, level, mode):
    folders[0].parent.mkdir(0o755)
    folders[0].mkdir(0o755)
    (folders[0] / level).chmod(mode)
    assert compiling.cache_folder() == folders[1]


def test_a_link_left_in_the_temporary_folder_is_not_followed(folders, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", os.devnull)
    folders[1].symlink_to(tmp_path)
    assert compiling.cache_folder() is None


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_the_folder_of_another_user_is_not_used(folders):
    folders[0].mkdir(0o755, parents=True)
    os.chown(folders[0], 12345, -1)
    assert compiling.cache_folder() == folders[1]


def test_the_oldest_kernels_make_room_and_other_files_stay(run, folders, monkeypatch):
    run()
    (used,) = folders[0].iterdir()
    stale, foreign = folders[0] / f"gone-{'0' * 32}.nbc", folders[0] / "notes.nbc"
    for file in (stale, foreign):
        file.write_bytes(bytes(2**20))
        os.utime(file, (0, 0))
    monkeypatch.setattr(compiling, "_CACHE_BYTES", 2**20)
    run("OFFSET = 1", "OFFSET = 2")
    assert [file.exists() for file in (used, stale, foreign)] == [True, False, True]
