"""Progress keeps moving within a pass, in files, terminals and notebooks."""

import io
import re
import sys
import threading
from dataclasses import replace
from time import sleep

import numpy as np
import pytest

import dprox
from dprox import display
from dprox.data.opening import open_dataset
from dprox.display import Line
from dprox.engine.execution.executors import open_executor

X = np.random.default_rng(0).normal(size=(400, 5))
Y = X[:, 0] + np.random.default_rng(1).normal(size=400)


@pytest.fixture(autouse=True)
def quick_frames(monkeypatch):
    monkeypatch.setattr(display, "SECONDS_BETWEEN_FRAMES", 0.002)
    monkeypatch.setattr(display, "SECONDS_BETWEEN_LINES", 0.002)


def wait_until(condition):
    while not condition():  # pytest's timeout ends a wait that fails
        sleep(0.002)


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize("kind", [io.StringIO, Terminal, Notebook])
def test_the_line_moves_while_the_caller_is_busy(monkeypatch, kind):
    monkeypatch.setattr(sys, "stderr", stream := kind())
    threads = set(threading.enumerate())
    with display.DISPLAY.showing(lambda: Line("Fitting", "{alpha} 1 of 2", 0.5)):
        wait_until(lambda: stream.getvalue().count("{alpha} 1 of 2") >= 2)
    wait_until(lambda: set(threading.enumerate()) <= threads)
    text = stream.getvalue()
    if kind is io.StringIO:
        assert all(re.fullmatch(r"[\d:]+ Fitting: .* of 2", line) for line in text.splitlines())
    else:
        assert "\n" not in text
        assert re.search(r"\r[\d:]+ Fitting \|\S{4} {4}\| ", text)


def test_cross_validation_shows_its_alpha_and_best_error(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    choose = dprox.models.validation.metrics.ErrorMetric.errors

    def then_wait(*given):
        errors = choose(*given)
        wait_until(lambda: f"best error {errors.mean(axis=1).min():.4g}," in stream.getvalue())
        return errors

    monkeypatch.setattr(dprox.models.validation.metrics.ErrorMetric, "errors", then_wait)
    model = dprox.LassoCV(alphas=7, eps=1e-3, verbose=True).fit(X, Y)
    assert "Validating: alpha 7 of 7, best error" in stream.getvalue()
    assert stream.getvalue().splitlines()[-1].startswith(f"Finished: {model.n_passes_}.")


@pytest.mark.parametrize("place", ["threads", "cluster"])
def test_a_pass_tells_how_far_it_is(place, request, tmp_path):
    if place == "cluster":
        request.getfixturevalue("client")

    class Pausing:
        """Reads a tile of each block, and waits for a file."""

        def start(self):
            return 0

        def add(self, total, block):
            for _ in block.tiles(100):
                while not (tmp_path / "go").exists():
                    sleep(0.002)
            return total

        def merge(self, earlier, later):
            return 0

    executor = open_executor(replace(open_dataset(X, Y), vectors={}), None)
    runner = threading.Thread(target=executor.run, args=[Pausing()])
    runner.start()
    try:
        wait_until(executor.lines_under_way)
        assert executor.lines_under_way() in (100, 200)
    finally:
        (tmp_path / "go").touch()
        runner.join()
        executor.close()
    assert (executor.lines_under_way(), executor.usage.lines_read) == (0, 400)
