"""Looks for slow corners: changes one thing at a time in a small default cross-validation.

Each case has a twin that differs in that one thing. Its growth is its CPU time over the twin's, and
the table is sorted by how far that exceeds the growth of the job. Compiling is left out of the
times, and commands run in this process, so without Python's start.
"""

import argparse
import io
import json
import logging
import re
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import psutil
from numba.core import event

import dprox
from benchmarks.corner_data import BUNDLED, CLASSIFIERS, REAL, Maker, Shape
from dprox import cli
from dprox.cli.clusters import connect

BASES = {
    Shape("tall", 10_000, 50): "squared",
    Shape("wide", 200, 2_000, 10): "squared",
    Shape("text", 1_500, 3_000): "logistic",
    Shape("table", 4_000, 200): "logistic",
    Shape("genotypes", 500, 2_000): "squared",
    Shape("store", 20_000, 40, 10): "logistic",
}
ON_DISK = "genotypes", "store"
LOSSES = "poisson", "cox", "huber", "quantile"
SIMILAR_LOSSES = "gamma", "tweedie", "binomial", "hinge", "absolute"  # share solvers with those
SCORES = {"squared": ["neg_mean_absolute_error"], "logistic": ["accuracy", "roc_auc"]}
COMMANDS = "predict", "export", "report"
TABLES = "tall", "text", "table"  # whose files are converted, not read in place
WORKERS = 2
HEADER = """\
| Data | Change | CPU s | Wall s | Passes | Twin's CPU s | Twin's passes | Growth | Job | Status |
|---|---|---|---|---|---|---|---|---|---|"""
Outcome = tuple[int | None, str]  # passes, and the status


@dataclass(frozen=True)
class Case:
    shape: Shape
    loss: str
    classes: int = 2
    files: int = 0  # none for data in memory
    options: dict[str, Any] = field(default_factory=dict)  # of the estimator
    vector: str = ""  # an argument of `fit` that has a value for each row
    through: str = "cv"  # or "alpha", "path", "fit" for the command, or another command
    workers: int | None = None

    def resized(self, **sizes: int) -> "Case":
        return replace(self, shape=self.shape._replace(**sizes))

    def given(self, **options: Any) -> "Case":
        return replace(self, options=self.options | options)


class Change(NamedTuple):
    name: str
    case: Case
    twin: Case
    job: float = 1.0  # how many times the twin's work it asks for


def sizes(base: Case) -> Iterator[Change]:
    shape, large = base.shape, base.resized(rows=10 * base.shape.rows)
    yield Change("rows x 10", large, base, 10)
    yield Change("columns x 10", base.resized(columns=10 * shape.columns), base, 10)
    if shape.kind != "table":
        yield Change("support x 10", base.resized(support=10 * shape.support), base, 3)
    three = replace(base, loss="logistic", classes=3)
    yield Change("3 classes", three, replace(base, loss="logistic"), 3)
    yield Change("classes x 10", replace(three, classes=30), three, 10)
    yield Change("folds x 10", base.given(cv=50), base, 10)
    yield Change("rows x 10 in 200 MB", large.given(memory="200MB"), large)
    yield Change("rows x 10 in 20 MB", large.given(memory="20MB"), large)
    yield Change("files x 10", replace(base, files=10), replace(base, files=1))


def losses(base: Case) -> Iterator[Change]:
    """Least squares needs no Newton steps, so it is the twin of the logistic loss alone."""
    logistic = replace(base, loss="logistic")
    yield Change("loss logistic", logistic, replace(base, loss="squared"))
    for loss in LOSSES + SIMILAR_LOSSES * (base.shape.kind in ("tall", "wide")):
        yield Change(f"loss {loss}", replace(base, loss=loss), logistic)


def penalties(base: Case) -> Iterator[Change]:
    for penalty in ("elasticnet", "ridge", "group", "mcp", "scad"):
        yield Change(f"penalty {penalty}", base.given(penalty=penalty), base)
    yield Change("3 l1 ratios", base.given(l1_ratio=[0.1, 0.5, 1]), base, 3)
    yield Change("standardize", base.given(standardize=True), base)


def features(base: Case) -> Iterator[Change]:
    for vector in ("sample_weight", "offset", "groups"):
        yield Change(vector, replace(base, vector=vector), base)
    yield Change("bounds", base.given(bounds=(-0.1, 0.1)), base)
    yield Change("positive", base.given(positive=True), base)
    yield Change("max_features", base.given(max_features=10), base)
    for scoring in SCORES.get(base.loss, []):
        yield Change(f"scoring {scoring}", base.given(scoring=scoring), base)


def interfaces(base: Case) -> Iterator[Change]:
    stored = replace(base, files=1)
    yield Change("one alpha", replace(base, through="alpha"), base)
    yield Change("path", replace(base, through="path"), base)
    yield Change("from files", stored, base)
    yield Change("dprox fit", replace(stored, through="fit"), stored.given(standardize=True))


def commands(base: Case) -> Iterator[Change]:
    for command in (*COMMANDS, "convert" if base.shape.kind in TABLES else "info"):
        small = replace(base, files=1, through=command)
        large = small.resized(rows=10 * base.shape.rows)
        yield Change(f"dprox {command}, rows x 10", large, small, 10)


def changes(with_folder: bool, loss: str | None) -> Iterator[Change]:
    bases = [Case(s, loss or own, files=int(s.kind in ON_DISK)) for s, own in BASES.items()]
    for base in bases:
        for group in (sizes, losses, penalties, features, interfaces, commands):
            yield from (change for change in group(base) if change.case != change.twin)
    for kind in REAL if with_folder else BUNDLED:
        base = Case(Shape(kind), REAL[kind][0])
        for penalty in ("elasticnet", "ridge", "group"):
            yield Change(f"penalty {penalty}", base.given(penalty=penalty), base)
        yield Change("standardize", base.given(standardize=True), base)
        for other in ["hinge"] if base.loss in CLASSIFIERS else ["huber", "quantile"]:
            if kind != "wine":  # the hinge loss takes two classes
                yield Change(f"loss {other}", replace(base, loss=other), base)
    for base in bases:
        yield Change(f"{WORKERS} workers", replace(base, workers=WORKERS), base)


def estimator(case: Case, maker: Maker) -> Callable[[], Outcome]:
    X, y = maker.matrix(case.shape)[0], maker.target(case.shape, case.loss, case.classes)
    random, options = np.random.default_rng([maker.seed, 2]), {"loss": case.loss, **case.options}
    vectors = {
        "sample_weight": random.lognormal(size=len(y)),
        "offset": random.normal(0, 0.3, len(y)),
        "groups": random.integers(len(y) // 10, size=len(y)),
    }
    given = {case.vector: vectors[case.vector]} if case.vector else {}
    if options.get("penalty") == "group" and not hasattr(X, "columns"):
        options["penalty"] = dprox.penalties.GroupL1(np.arange(X.shape[1]) // 5)
    if case.files:
        X, target = maker.files(case.shape, *_stored_target(case), case.files)
        y = y if case.loss == "cox" else target or None
    if case.through == "alpha":
        options["alpha"] = dprox.path(X, y, alphas=1, **options).alphas[0] / 20

    def fit() -> Outcome:
        if case.through == "path":
            result = dprox.path(X, y, **given, **options).result
        elif case.through == "alpha":
            result = dprox.GeneralizedLinearModel(**options).fit(X, y, **given).result_
        else:
            model = dprox.GeneralizedLinearModelCV(random_state=maker.seed, **options)
            result = model.fit(X, y, **given).result_
        return result.n_passes, result.status.value

    return fit


def _stored_target(case: Case) -> tuple[str, int]:
    return "squared" if case.loss == "cox" else case.loss, case.classes


def run_command(*arguments: str) -> Outcome:
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as errors:
        code = cli.main(arguments)
    if code == cli.FAILED:
        raise dprox.InputError(errors.getvalue().splitlines()[-1])
    printed = json.loads(out.getvalue()) if "--json" in arguments else {}
    return printed.get("n_passes"), printed.get("status", "done")


def command(case: Case, maker: Maker) -> Callable[[], Outcome]:
    files, target = maker.files(case.shape, *_stored_target(case), case.files)
    roles, folder = ["--target", target] if target else [], Path(files[0]).parent
    model, out = str(folder / "model"), ["--out", str(folder / "out"), "--overwrite"]
    fit = ["fit", *files, *roles, "--loss", case.loss, "--json", "--out", model, "--overwrite"]
    if case.through in ("predict", "export", "report") and not Path(model).exists():
        run_command(*fit, "--max-features", "100")
    stores = (str(folder / f"converted{k}.zarr") for k in count())
    if case.through == "convert":
        return lambda: run_command("convert", *files, next(stores), *roles)
    arguments = {
        "fit": fit,
        "predict": ["predict", model, *files, *out],
        "export": ["export", model, *out],
        "report": ["report", model, *out],
        "info": ["info", *files],
    }
    return partial(run_command, *arguments[case.through])


class OverLimit(BaseException):
    """Unwinds a fit as Ctrl-C does."""


class Clock(event.Listener):
    """CPU seconds of this process and its workers, and wall seconds, without Numba's compiler."""

    def __init__(self) -> None:
        self.workers = psutil.Process().children(recursive=True)
        self.compiling, self.start = 0, self._now()

    def _now(self) -> np.ndarray:
        workers = sum(sum(worker.cpu_times()[:2]) for worker in self.workers)
        return np.array([time.process_time() + workers, time.perf_counter()])

    def elapsed(self) -> np.ndarray:
        return self._now() - self.start

    def on_start(self, _: event.Event) -> None:
        self.compiling += 1
        if self.compiling == 1:
            self.paused = self._now()

    def on_end(self, _: event.Event) -> None:
        if self.compiling == 1:
            self.start += self._now() - self.paused
        self.compiling -= 1


class Timing(NamedTuple):
    cpu: float
    wall: float
    passes: int | None
    status: str


def measure(call: Callable[[], Outcome], limit: float) -> Timing:
    clock = Clock()

    def watch(*_: Any) -> None:
        if not clock.compiling and clock.elapsed()[0] > limit:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise OverLimit

    signal.signal(signal.SIGALRM, watch)
    try:
        with event.install_listener("numba:compiler_lock", clock):
            signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
            outcome = call()
    except OverLimit:
        outcome = None, "stopped"
    except dprox.InputError as error:
        outcome = None, f"refused: {error}"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return Timing(*clock.elapsed(), *outcome)


class Timer:
    """Times each case once, however many others have it as their twin."""

    def __init__(self, maker: Maker, limit: float) -> None:
        self.maker, self.limit = maker, limit
        self.known: dict[str, Timing] = {}
        self.warm: set[tuple] = set()

    def __call__(self, case: Case) -> Timing:
        if repr(case) not in self.known:
            prepare = estimator if case.through in ("cv", "alpha", "path") else command
            call = prepare(case, self.maker)
            # The first call of its sort imports modules, and on workers loads kernels.
            if (sort := (case.shape.kind, case.through, case.workers)) not in self.warm:
                self.warm.add(sort)
                measure(call, self.limit)
            self.known[repr(case)] = measure(call, self.limit)
        return self.known[repr(case)]


def table_row(change: Change, timer: Timer) -> tuple[float, str]:
    """The growth beyond the job's, and the line that shows it."""
    twin, own = timer(change.twin), timer(change.case)
    growth, status = own.cpu / twin.cpu, own.status.replace("converged", "").replace("done", "")
    cells = [change.case.shape.kind, change.name, f"{own.cpu:.2f}", f"{own.wall:.2f}"]
    cells += [own.passes or "", f"{twin.cpu:.2f}", twin.passes or ""]
    cells += [f"{'> ' * (status == 'stopped')}{growth:.1f}", f"{change.job:g}", status]
    line = "| " + " | ".join(map(str, cells)) + " |"
    print(line, file=sys.stderr, flush=True)
    return growth / change.job, line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", type=Path, help="the folder of real data")
    parser.add_argument("--only", default="", help="a pattern for cases, as in 'wide: loss'")
    parser.add_argument("--skip", default="^$", help="a pattern for cases to leave out")
    parser.add_argument("--loss", choices=SCORES, help="of every generated base case")
    parser.add_argument("--limit", type=float, default=3, help="CPU seconds for each case")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the table has each status
    logging.basicConfig(handlers=[logging.NullHandler()], force=True)  # bed_reader sets one
    chosen = [
        change
        for change in changes(options.data is not None, options.loss)
        if re.search(options.only, name := f"{change.case.shape.kind}: {change.name}")
        and not re.search(options.skip, name)
    ]
    spread = [change for change in chosen if change.case.workers]
    with TemporaryDirectory() as scratch:
        timer = Timer(Maker(Path(scratch), options.data, options.seed), options.limit)
        rows = [table_row(change, timer) for change in chosen if not change.case.workers]
        for change in spread:  # while threads do the work
            timer(change.twin)
        with connect(WORKERS if spread else None):
            rows += [table_row(change, timer) for change in spread]
    print(HEADER, *(line for _, line in sorted(rows, reverse=True)), sep="\n")


if __name__ == "__main__":
    main()
