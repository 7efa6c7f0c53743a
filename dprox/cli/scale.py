"""`dprox scale`: how the time of one pass, or of a whole fit, falls as workers are added."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

from distributed import Client
from matplotlib.figure import Figure

from dprox.atomic import replacing
from dprox.cli import scale_fit
from dprox.cli.clusters import connect
from dprox.cli.output import check_out, print_json
from dprox.cli.progress import clear, logger
from dprox.data.opening import open_matrix
from dprox.data.source import Dataset
from dprox.engine.execution.memory import budget, parse_size
from dprox.engine.scaling import generated, leading_share, time_pass
from dprox.errors import ClusterError, InputError

Timings = list[dict[str, Any]]
_PHASES = ("reading", "computing", "waiting")


def run(arguments: Namespace) -> int:
    if arguments.loss and not arguments.fit:
        raise InputError(f"--loss {arguments.loss} goes with --fit")
    if arguments.fit and arguments.points > 1:
        raise InputError(f"--points {arguments.points} is for a pass, and does not go with --fit")
    if arguments.out:
        if not arguments.out.lower().endswith(".png"):
            raise InputError(f"the plot is a PNG, so {arguments.out} must end in .png")
        check_out(arguments, [])
    memory = None if arguments.memory is None else budget(arguments.memory)
    if arguments.fit:
        _run_fits(arguments)
    else:
        _run_passes(arguments, memory)
    return 0


def _run_fits(arguments: Namespace) -> None:
    fit = scale_fit.default_fit(arguments)
    with connect(arguments.workers, arguments.scheduler):
        report = scale_fit.measure(fit, _subsets(arguments.fewest))
    (print_json if arguments.json else scale_fit.print_table)(report)
    if arguments.out:
        _save(_plot_fits(report["fits"], scale_fit.PHASES), arguments)


def _run_passes(arguments: Namespace, memory: int | None) -> None:
    datasets = _stored(arguments.data) if arguments.data else _generated(arguments.size)
    with connect(arguments.workers, arguments.scheduler):
        subsets = _subsets(arguments.fewest)
        tables = {
            kind: _measure(kind, dataset, subsets, memory, arguments.points)
            for kind, dataset in datasets.items()
        }
    (print_json if arguments.json else _print_tables)(tables)
    if arguments.out:
        _save(_plot_passes(tables), arguments)


def _subsets(fewest: int) -> list[list[str]]:
    """So many of the workers, twice as many, and so on, and then all."""
    workers = sorted(Client.current().nthreads())
    if not workers:
        raise ClusterError("the scheduler has no workers to measure")
    most = len(workers)
    counts = {min(fewest << power, most) for power in range(most.bit_length() + 1)}
    return [workers[:count] for count in sorted(counts)]


def _stored(location: str) -> dict[str, Callable[[int, int], Dataset]]:
    """For each kind of scaling, the data for `count` of `most` workers."""
    dataset = Dataset(open_matrix(location), {})
    if dataset.matrix.transposed:
        raise InputError(f"{location} is stored by columns, and `scale` times passes over rows")
    return {
        "strong": lambda count, most: dataset,
        "weak": lambda count, most: leading_share(dataset, count / most),
    }


def _generated(size: str) -> dict[str, Callable[[int, int], Dataset]]:
    nbytes = parse_size(size, "--size")
    return {
        "strong": lambda count, most: generated(nbytes, most),
        "weak": lambda count, most: generated(count * nbytes, count),
    }


def _measure(
    kind: str,
    dataset: Callable[[int, int], Dataset],
    subsets: list[list[str]],
    memory: int | None,
    points: int,
) -> Timings:
    """Efficiency is each worker's relative speed."""
    client, most, timings = Client.current(), len(subsets[-1]), []
    for workers in subsets:
        logger.info("%s scaling: %d of %d workers", kind, len(workers), most)
        timings.append(time_pass(client, dataset(len(workers), most), workers, memory, points))
    rates = [timing.bytes / timing.seconds / timing.workers for timing in timings]
    pairs = zip(timings, rates, strict=True)
    return [{**timing._asdict(), "efficiency": rate / rates[0]} for timing, rate in pairs]


def _print_tables(tables: dict[str, Timings]) -> None:
    clear()
    for kind, table in tables.items():
        print(f"{kind.capitalize()} scaling")
        print("workers        GB   ms/pass      GB/s  efficiency   reading  computing   waiting")
        for row in table:
            size, seconds = row["bytes"] / 1e9, row["seconds"]
            reading, computing, waiting = (row[phase] / seconds for phase in _PHASES)
            print(
                f"{row['workers']:7}{size:10.3f}{1e3 * seconds:10.1f}{size / seconds:10.2f}"
                f"{row['efficiency']:12.0%}{reading:10.0%}{computing:11.0%}{waiting:10.0%}"
            )


def _plot_passes(tables: dict[str, Timings]) -> Figure:
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    *time_axes, efficiency_axes = figure.subplots(1, 3)
    for axes, (kind, table) in zip(time_axes, tables.items(), strict=True):
        counts = _stack_bars(axes, table, _PHASES, 1e3)
        axes.set(title=f"{kind.capitalize()} scaling", xlabel="workers", ylabel="ms per pass")
        efficiency_axes.plot(counts, [row["efficiency"] for row in table], "o-", label=kind)
    efficiency_axes.set(title="Efficiency", xlabel="workers", ylim=(0, None))
    efficiency_axes.legend()
    figure.legend(*time_axes[0].get_legend_handles_labels(), loc="outside lower left", ncols=3)
    return figure


def _plot_fits(table: Timings, phases: tuple[str, ...]) -> Figure:
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.subplots()
    counts = _stack_bars(axes, table, phases, 1)
    axes.plot(counts, [row["predicted"] for row in table], "ko", label="predicted")
    axes.set(title="A whole fit", xlabel="workers", ylabel="seconds")
    axes.legend()
    return figure


def _stack_bars(axes: Any, table: Timings, phases: tuple[str, ...], unit: float) -> list[str]:
    """Returns the bars' labels."""
    counts = [str(row["workers"]) for row in table]
    for position, phase in enumerate(phases):
        below = [unit * sum(row[lower] for lower in phases[:position]) for row in table]
        axes.bar(counts, [unit * row[phase] for row in table], bottom=below, label=phase)
    return counts


def _save(figure: Figure, arguments: Namespace) -> None:
    with replacing(arguments.out, arguments.overwrite) as partial:
        figure.savefig(partial, format="png", dpi=120)
