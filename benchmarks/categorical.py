"""The clicks table: from Parquet to a cross-validated model, and paths in memory beside glum.

    python -m benchmarks.categorical cv [--rows N ...] [--levels N] [--memory SIZE] [--scratch DIR]
    python -m benchmarks.categorical paths --glum PYTHON [--rows N] [--levels N] [--loss NAME ...]

Each fit runs in a new process, after small ones that load its code. Memory is the peak above the
size at rest. Paths have 100 alphas, down to a thousandth, from a pandas frame of categories.
glum holds a dense Hessian of all the levels, so they are few by default. PYTHON is that of an
environment with glum, pyarrow and psutil. glum is stopped after `--limit` seconds.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import clicks
from benchmarks.measuring import PeakMemory, timed

LOSSES = "logistic", "poisson", "tweedie"
WARMING = {"tall": (140_000, 500), "short": (5000, 5000)}  # rows and levels, for each solver


def cross_validate(path, memory):
    import dprox

    dprox.path(Path(path).with_name("tall.parquet"), "y", alphas=3, eps=0.01, loss="logistic")
    dprox.SparseLogisticRegressionCV().fit(Path(path).with_name("short.parquet"), "y")
    model = dprox.SparseLogisticRegressionCV(memory=memory, verbose=True)
    peak, began = PeakMemory(), time.process_time()
    seconds, _ = timed(lambda: model.fit(path, "y"))
    return {
        "seconds": round(seconds, 1),
        "CPU seconds": round(time.process_time() - began, 1),
        "peak MB": round(sum(peak.per_process()) / 1e6),
        "at rest MB": round(sum(peak.at_rest.values()) / 1e6),
        "columns": model.n_features_in_,
        "selected": int(np.count_nonzero(model.coef_)),
        "alphas": len(model.alphas_),
        "passes": model.result_.n_passes,
        "status": model.result_.status.name,
    }


def dprox_path(frame, y, loss):
    import dprox

    loss = dprox.losses.Tweedie(clicks.TWEEDIE_POWER) if loss == "tweedie" else loss
    path = dprox.path(frame, y, loss=loss)
    return path.alphas[-1], path.coefs[[-1]].toarray().ravel(), path.intercepts[-1]


def glum_path(frame, y, loss):
    import glum

    families = {"logistic": "binomial", "tweedie": glum.TweedieDistribution(clicks.TWEEDIE_POWER)}
    model = glum.GeneralizedLinearRegressor(
        family=families.get(loss, loss), l1_ratio=1, alpha_search=True, min_alpha_ratio=1e-3
    ).fit(frame, y)
    # dprox gives the first of two levels no column, which changes no objective.
    coef, first = model.coef_path_[-1], model.coef_path_[-1][0]
    return (
        model._alphas[-1],
        np.append(coef[1] - first, coef[2:]),
        model.intercept_path_[-1] + first,
    )


def objective(frame, y, loss, alpha, coef, intercept):
    sizes = [len(frame[name].cat.categories) for name in frame]
    effects = np.split(np.append(0.0, coef), np.cumsum(sizes)[:-1])
    columns = zip(effects, frame, strict=True)
    margins = intercept + sum(own[frame[name].cat.codes] for own, name in columns)
    if loss == "logistic":
        values = np.logaddexp(0, margins) - y * margins
    elif loss == "poisson":
        values = np.exp(margins) - y * margins
    else:
        low, high = 1 - clicks.TWEEDIE_POWER, 2 - clicks.TWEEDIE_POWER
        values = np.exp(high * margins) / high - y * np.exp(low * margins) / low
    return values.mean() + alpha * np.abs(coef).sum()


def fit_path(tool, loss, rows, levels, limit):
    fit = {"dprox": dprox_path, "glum": glum_path}[tool]
    import_module(tool)
    warming = WARMING.values() if tool == "dprox" else []  # glum compiles nothing
    for size in [*warming, (int(rows), int(levels))]:
        frame = pa.concat_tables(clicks.tables(*size, loss)).to_pandas()
        y = frame.pop("y").to_numpy()
        frame = frame.apply(lambda column: column.cat.remove_unused_categories())
        signal.alarm(int(limit) if tool == "glum" else 0)
        began, start = time.process_time(), time.perf_counter()
        last = fit(frame, y, loss)
    signal.alarm(0)
    return {
        "seconds": round(time.perf_counter() - start, 2),
        "CPU seconds": round(time.process_time() - began, 2),
        "last alpha": float(f"{last[0]:.6g}"),
        "selected": int(np.count_nonzero(last[1])),
        "objective": round(objective(frame, y, loss, *last), 9),
    }


def in_new_process(python, job, *arguments):
    command = [python, "-m", "benchmarks.categorical", "--job", job.__name__, *map(str, arguments)]
    done = subprocess.run(command, check=False, stdout=subprocess.PIPE)
    if done.returncode == -signal.SIGALRM:
        return None
    done.check_returncode()
    return json.loads(done.stdout)


def compare_sizes(options):
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        for name, size in WARMING.items():
            clicks.write_parquet(Path(folder, f"{name}.parquet"), *size)
        for rows in options.rows:
            clicks.write_parquet(path := Path(folder, "clicks.parquet"), rows, options.levels)
            found = in_new_process(sys.executable, cross_validate, path, options.memory)
            print(f"{rows:,} rows: {found}", flush=True)


def compare_paths(options):
    size = options.rows, options.levels, options.limit
    for loss in options.loss:
        found = {
            tool: in_new_process(python, fit_path, tool, loss, *size)
            for tool, python in {"dprox": sys.executable, "glum": options.glum}.items()
        }
        for tool, own in found.items():
            print(f"{loss}, {tool}: {own or 'stopped'}")
        sign, seconds = ("", found["glum"]["seconds"]) if found["glum"] else ("> ", options.limit)
        print(f"{loss}: {sign}{seconds / found['dprox']['seconds']:.1f}x", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--job", nargs="+", help=argparse.SUPPRESS)
    commands = parser.add_subparsers()
    cv, paths = commands.add_parser("cv"), commands.add_parser("paths")
    cv.add_argument("--rows", type=int, nargs="+", default=[10_000_000])
    cv.add_argument("--levels", type=int, default=100_000)
    cv.add_argument("--memory", default="1GB")
    cv.add_argument("--scratch")
    cv.set_defaults(run=compare_sizes)
    paths.add_argument("--glum", required=True)
    paths.add_argument("--rows", type=int, default=150_000)
    paths.add_argument("--levels", type=int, default=1000)
    paths.add_argument("--limit", type=int, default=30)
    paths.add_argument("--loss", nargs="+", choices=LOSSES, default=LOSSES)
    paths.set_defaults(run=compare_paths)
    options = parser.parse_args()
    if options.job:
        name, *arguments = options.job
        print(
            json.dumps({job.__name__: job for job in (cross_validate, fit_path)}[name](*arguments))
        )
    elif "run" in options:
        options.run(options)
    else:
        parser.error("choose cv or paths")


if __name__ == "__main__":
    main()
