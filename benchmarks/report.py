"""Turn a file of results into Markdown tables and a plot."""

import argparse
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.runs import Results, certified, is_peer

NEAR_GAP = 1e-5  # about where float32 holds a peer up
TASK_NAMES = {"one": "one alpha", "path": "path", "cv": "5-fold CV"}


@dataclass
class Row:
    """Every run of one workload and task."""

    workload: str
    task: str
    runs: list[dict]

    @property
    def label(self) -> str:
        return f"{self.workload}, {TASK_NAMES[self.task]}"

    def of(self, tool: str) -> dict | None:
        return next((run for run in self.runs if run["tool"] == tool), None)

    def fastest_peer(self) -> dict | None:
        """The fastest certified run, unless another tool was stopped before that time."""
        peers = [run for run in self.runs if is_peer(run)]
        met = [run for run in peers if certified(run)]
        finishers = {run["tool"] for run in met}
        stopped = [run for run in peers if "stopped" in run and run["tool"] not in finishers]
        return _fastest(met + _longest_per_tool(stopped))

    def fastest_near(self) -> dict | None:
        return _fastest([run for run in self.runs if is_peer(run) and run.get("gap", 1) < NEAR_GAP])

    def fastest_default(self) -> dict | None:
        return _fastest([r for r in self.runs if is_peer(r) and not r["tol"] and "gap" in r])

    @property
    def ratio(self) -> float:
        """The peer's time over dprox's; zero if dprox gave no certified answer."""
        own = self.of("dprox")
        return self.fastest_peer()["seconds"] / own["seconds"] if certified(own) else 0.0

    @property
    def ratio_text(self) -> str:
        if not self.ratio:
            return "failed"
        return "> " * ("stopped" in self.fastest_peer()) + f"{self.ratio:.{1 + (self.ratio < 2)}f}x"


def _fastest(runs: list[dict]) -> dict | None:
    return min(runs, key=lambda run: (run["seconds"], "stopped" in run), default=None)


def _longest_per_tool(runs: list[dict]) -> list[dict]:
    return list({run["tool"]: run for run in sorted(runs, key=lambda r: r["seconds"])}.values())


def read_rows(file: Path, scale: float, seed: int) -> list[Row]:
    def key(run: dict) -> tuple[str, str]:
        return run["workload"], run["task"]

    runs = sorted(Results(file).matching(scale=scale, seed=seed), key=key)
    return [Row(*name, list(group)) for name, group in groupby(runs, key)]


def contests(rows: list[Row]) -> list[Row]:
    """The rows with both dprox and a peer, worst for dprox first."""
    both = [row for row in rows if row.of("dprox") and row.fastest_peer()]
    return sorted(both, key=lambda row: row.ratio)


def peer_table(rows: list[Row]) -> str:
    header = ["Workload", "dprox", "Gap", "Passes", "Memory", "Fastest peer to gap 1e-6", "Ratio"]
    header += ["Fastest run under gap 1e-5", "Fastest at its default"]
    lines = [
        [
            row.label,
            *_figures(row.of("dprox")),
            _peer(row.fastest_peer()),
            row.ratio_text,
            _peer(row.fastest_near(), with_gap=True),
            _peer(row.fastest_default(), with_gap=True),
        ]
        for row in contests(rows)
    ]
    return _markdown(header, lines)


def solo_table(rows: list[Row]) -> str:
    """dprox against a bare read, and wherever no peer has a time."""
    reads = {row.workload: row.of("read") for row in rows if row.of("read")}
    lines = []
    for row in rows:
        read = reads.get(row.workload)
        for run in row.runs if read or not row.fastest_peer() else []:
            if run["tool"].startswith("dprox"):
                ratio = f"{run['seconds'] / read['seconds']:.1f}x" if read and "gap" in run else ""
                lines.append([row.label, run["tool"], *_figures(run), _time(read), ratio])
    header = ["Workload", "Through", "Time", "Gap", "Passes", "Memory", "Bare read", "Over read"]
    return _markdown(header, lines)


def full_table(rows: list[Row]) -> str:
    lines = [
        [row.label, run["tool"], f"{run['tol']:.0e}" if run["tol"] else "default", *_figures(run)]
        for row in rows
        for run in row.runs
    ]
    return _markdown(["Workload", "Tool", "Tolerance", "Time", "Gap", "Passes", "Memory"], lines)


def _time(run: dict | None) -> str:
    if run is None or "error" in run:
        return "failed" if run else ""
    seconds = run["seconds"]
    text = f"{1000 * seconds:.3g} ms" if seconds < 0.1 else f"{seconds:.3g} s"
    return "> " * ("stopped" in run) + text


def _figures(run: dict) -> list[str]:
    return [
        _time(run),
        f"{abs(run['gap']):.1e}" if "gap" in run else "",
        f"{run['passes']:.3g}" if run.get("passes") else "",
        f"{run['memory'] / 1e6:,.0f} MB" if "memory" in run else "",
    ]


def _peer(run: dict | None, with_gap: bool = False) -> str:
    if run is None:
        return ""
    gap = f", gap {run['gap']:.0e}" if with_gap else ""
    return f"{_time(run)} ({run['tool'].replace(':', ', ')}{gap})"


def _markdown(header: list[str], lines: list[list[str]]) -> str:
    """Without the columns that are empty."""
    used = [k for k in range(len(header)) if any(line[k] for line in lines)]
    table = [[line[k] for k in used] for line in [header, ["---"] * len(header), *lines]]
    return "\n".join(f"| {' | '.join(line)} |" for line in table)


def plot(rows: list[Row], file: Path) -> None:
    rows = [row for row in contests(rows) if row.ratio]
    figure = Figure(figsize=(8, 1.2 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if row.ratio >= 1 else "tab:red" for row in rows]
    labels, lengths = [row.label for row in rows], [row.ratio - 1 for row in rows]
    bars = axes.barh(labels, lengths, left=1, color=colours)
    axes.bar_label(bars, [row.ratio_text for row in rows], padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.use_sticky_edges = False
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Fastest peer's time over dprox's, to a relative gap of 1e-6")
    axes.margins(x=0.15, y=0.01)
    axes.invert_yaxis()
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, help="write the ratios to this image")
    parser.add_argument("--all", action="store_true", help="list every run instead")
    options = parser.parse_args()
    rows = read_rows(options.results, options.scale, options.seed)
    print(full_table(rows) if options.all else f"{peer_table(rows)}\n\n{solo_table(rows)}")
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    main()
