"""`dprox scale`: how the time of one pass falls as workers are added."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dprox.cli.clusters import connect
from dprox.cli.output import check_out, print_json
from dprox.cli.progress import clear, logger
from dprox.errors import ClusterError, InputError

if TYPE_CHECKING:
    from dprox.data.source import Dataset

Table = list[dict[str, Any]]
DEFAULT_WORKERS = 2
_PARTS = ("reading", "computing", "waiting")


def add_arguments(parser: ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group().add_argument
    what("data", nargs="?", metavar="STORE", help="measure on this instead of on generated data")
    what("--size", default="1GB", help="of the generated data, for each worker if weak (1GB)")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--workers", type=int, metavar="N", help=f"start N processes ({DEFAULT_WORKERS})")
    where("--scheduler", metavar="ADDRESS", help="use this Dask cluster")
    add = parser.add_argument
    add("--points", type=int, default=1, metavar="N", help="gradients per pass, as for N alphas")
    add("--memory", metavar="SIZE", help="the budget of each worker; half of it caches blocks")
    add("--out", metavar="FILE.png", help="plot the results")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    add("--json", action="store_true", help="print one JSON object")


def run(arguments: Namespace) -> int:
    from dprox.engine.execution.memory import budget

    for name, count in {"--workers": arguments.workers, "--points": arguments.points}.items():
        if count is not None and count < 1:
            raise InputError(f"{name} must be at least 1, not {count}")
    if arguments.out:
        if not arguments.out.lower().endswith(".png"):
            raise InputError(f"the plot is a PNG, so {arguments.out} must end in .png")
        check_out(arguments, [])
    memory = None if arguments.memory is None else budget(arguments.memory)
    datasets = _stored(arguments.data) if arguments.data else _generated(arguments.size)
    with connect(arguments.workers or DEFAULT_WORKERS, arguments.scheduler):
        tables = {
            kind: _measure(kind, dataset, memory, arguments.points)
            for kind, dataset in datasets.items()
        }
    (print_json if arguments.json else _print_tables)(tables)
    if arguments.out:
        _plot(tables, arguments.out, arguments.overwrite)
    return 0


def _stored(location: str) -> dict[str, Callable[[int, int], "Dataset"]]:
    """For each kind of scaling, the data for `count` of `most` workers."""
    from dprox.data.opening import open_matrix
    from dprox.data.source import Dataset
    from dprox.engine.scaling import leading_share

    dataset = Dataset(open_matrix(location), {})
    if dataset.matrix.transposed:
        raise InputError(f"{location} is stored by columns, and `scale` times passes over rows")
    return {
        "strong": lambda count, most: dataset,
        "weak": lambda count, most: leading_share(dataset, count / most),
    }


def _generated(size: str) -> dict[str, Callable[[int, int], "Dataset"]]:
    from dprox.engine.execution.memory import parse_size
    from dprox.engine.scaling import generated

    nbytes = parse_size(size, "--size")
    return {
        "strong": lambda count, most: generated(nbytes, most),
        "weak": lambda count, most: generated(count * nbytes, count),
    }


def _measure(
    kind: str, dataset: Callable[[int, int], "Dataset"], memory: int | None, points: int
) -> Table:
    """On 1, 2, 4, ... and then all workers. Efficiency is each one's relative speed."""
    from distributed import Client

    from dprox.engine.scaling import time_pass

    client = Client.current()
    workers = sorted(client.nthreads())
    if not workers:
        raise ClusterError("the scheduler has no workers to measure")
    most, timings = len(workers), []
    for count in sorted({min(2**power, most) for power in range(most.bit_length() + 1)}):
        logger.info("%s scaling: %d of %d workers", kind, count, most)
        timings.append(time_pass(client, dataset(count, most), workers[:count], memory, points))
    rates = [timing.bytes / timing.seconds / timing.workers for timing in timings]
    pairs = zip(timings, rates, strict=True)
    return [{**timing._asdict(), "efficiency": rate / rates[0]} for timing, rate in pairs]


def _print_tables(tables: dict[str, Table]) -> None:
    clear()
    for kind, table in tables.items():
        print(f"{kind.capitalize()} scaling")
        print("workers        GB   ms/pass      GB/s  efficiency   reading  computing   waiting")
        for row in table:
            size, seconds = row["bytes"] / 1e9, row["seconds"]
            reading, computing, waiting = (row[part] / seconds for part in _PARTS)
            print(
                f"{row['workers']:7}{size:10.3f}{1e3 * seconds:10.1f}{size / seconds:10.2f}"
                f"{row['efficiency']:12.0%}{reading:10.0%}{computing:11.0%}{waiting:10.0%}"
            )


def _plot(tables: dict[str, Table], path: str, overwrite: bool) -> None:
    from matplotlib.figure import Figure

    from dprox.atomic import replacing

    figure = Figure(figsize=(12, 3.8), layout="constrained")
    *time_axes, efficiency_axes = figure.subplots(1, 3)
    for axes, (kind, table) in zip(time_axes, tables.items(), strict=True):
        counts = [str(row["workers"]) for row in table]
        for position, part in enumerate(_PARTS):
            below = [1e3 * sum(row[lower] for lower in _PARTS[:position]) for row in table]
            axes.bar(counts, [1e3 * row[part] for row in table], bottom=below, label=part)
        axes.set(title=f"{kind.capitalize()} scaling", xlabel="workers", ylabel="ms per pass")
        efficiency_axes.plot(counts, [row["efficiency"] for row in table], "o-", label=kind)
    efficiency_axes.set(title="Efficiency", xlabel="workers", ylim=(0, None))
    efficiency_axes.legend()
    figure.legend(*time_axes[0].get_legend_handles_labels(), loc="outside lower left", ncols=3)
    with replacing(path, overwrite) as partial:
        figure.savefig(partial, format="png", dpi=120)
