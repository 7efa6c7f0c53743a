"""`dprox scale --fit`: how the time of a whole cross-validated fit falls as workers are added."""

from argparse import Namespace
from collections.abc import Callable
from math import inf
from typing import Any

from dprox import losses
from dprox.cli.fit import fit_quietly
from dprox.cli.progress import clear, logger
from dprox.datasets import open_dataset
from dprox.engine.fit_timing import FitTiming, time_fit
from dprox.errors import InputError
from dprox.models.selection import BaseGLMCV

PHASES = ("passes", "solves", "driver")


def default_fit(arguments: Namespace) -> Callable[[], None]:
    """The fit of `dprox fit STORE`, ready to run. Bad arguments are refused now."""
    if arguments.data is None:
        raise InputError("--fit needs a STORE with a target.")
    dataset = open_dataset(arguments.data)
    if "target" not in dataset.vectors:
        raise InputError(f"{arguments.data} has no target, which --fit needs.")
    loss = losses.resolve(arguments.loss or "squared")
    model = BaseGLMCV(loss=loss, standardize=True, memory=arguments.memory)
    return lambda: fit_quietly(model, dataset)


def measure(fit: Callable[[], object], subsets: list[list[str]]) -> dict[str, Any]:
    """On each list of workers, from few to many. Predictions come from the first run alone."""
    logger.info("a first fit, to load the kernels")
    fit()
    timings = []
    for workers in subsets:
        logger.info("a whole fit on %d of %d workers", len(workers), len(subsets[-1]))
        timings.append(time_fit(fit, workers))
    first = timings[0]
    return {
        "fits": [_row(timing, first) for timing in timings],
        "serial_share": first.serial / first.seconds,
        "largest_speed_up": first.seconds / first.predicted(inf),
    }


def print_table(report: dict[str, Any]) -> None:
    clear()
    print("workers   seconds  predicted  speed-up    passes    solves    driver")
    for row in report["fits"]:
        shares = "".join(f"{row[phase] / row['seconds']:10.0%}" for phase in PHASES)
        times = f"{row['seconds']:10.2f}{row['predicted']:11.2f}"
        print(f"{row['workers']:7}{times}{row['speed_up']:9.2f}x{shares}")
    print(
        f"The first of these fits is {report['serial_share']:.1%} serial. With its blocks and "
        f"folds, no number of workers is over {report['largest_speed_up']:.1f}x as quick."
    )


def _row(timing: FitTiming, first: FitTiming) -> dict[str, Any]:
    return {
        "workers": timing.workers,
        "seconds": timing.seconds,
        "predicted": first.predicted(timing.workers),
        "speed_up": first.seconds / timing.seconds,
        "passes": timing.passing,
        "solves": timing.solving,
        "driver": timing.seconds - timing.passing - timing.solving,
    }
