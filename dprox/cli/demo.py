"""`dprox demo`."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from dprox.arrays import Array
from dprox.cli.clusters import connect
from dprox.cli.fit import exit_status, fit_quietly
from dprox.cli.progress import note
from dprox.cli.summary import print_summary, summarize
from dprox.data.store import write_store
from dprox.data.store.reading import open_store
from dprox.engine.execution.memory import format_size
from dprox.models.selection import BaseGLM

ROWS, COLUMNS, TRUE_FEATURES, BATCH_ROWS = 200_000, 500, 10, 10_000
WORKERS, MEMORY = 2, 50_000_000


def run(arguments: Namespace) -> int:
    random = np.random.default_rng(0)
    truth = np.zeros(COLUMNS, np.float32)
    truth[random.choice(COLUMNS, TRUE_FEATURES, replace=False)] = np.resize([2, -1], TRUE_FEATURES)
    model = BaseGLM(alpha=0.05, memory=MEMORY, verbose=True)
    with TemporaryDirectory(prefix="dprox-") as scratch:
        note(f"Writing a store of {ROWS:,} x {COLUMNS}, with {TRUE_FEATURES} true features.")
        dataset = open_store(write_store(Path(scratch, "demo.zarr"), _batches(truth, random)))
        size = format_size(dataset.matrix.nbytes)
        note(f"Fitting its {size} on {WORKERS} workers, with {format_size(MEMORY)} for each.")
        note("The first run after an install also compiles the kernels, which takes longest.")
        with connect(WORKERS):
            fit_quietly(model, dataset)
    print_summary(summarize(model))
    found = np.count_nonzero(model.coef_[truth != 0])
    print(f"\nFound {found} of the {TRUE_FEATURES} true features.")
    print("The duality gap proves, up to rounding, how far the objective can be from its optimum.")
    return exit_status(model)


def _batches(truth: Array, random: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    for _ in range(ROWS // BATCH_ROWS):
        noise = random.standard_normal((BATCH_ROWS, COLUMNS + 1), np.float32)
        X = noise[:, 1:] + noise[:, :-1] / 2  # neighbouring columns are correlated
        yield X, X @ truth + random.standard_normal(BATCH_ROWS)
