"""Time dprox beside its peers, and append the results to a file."""

import argparse
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.cases import Case
from benchmarks.problem import Solution
from benchmarks.runs import Results, Worker, certified, is_peer
from benchmarks.tools import TOOLS, Tool
from benchmarks.workloads import WORKLOADS, add_scratch_options, open_scratch

TASKS = ("one", "path", "cv")
WARM_UP_SCALE = 0.004
WARM_UP_SECONDS = 300.0
SHORTEST_LIMIT = 1.0


class Comparison:
    def __init__(self, options: argparse.Namespace, answers: Path) -> None:
        self.options, self.answer_file = options, answers / "solution"
        self.scratch = open_scratch(options)
        self.results = Results(options.results or self.scratch.root / "results.jsonl")
        self.workers: dict[str, Worker] = {}

    def run(self, name: str) -> None:
        case, options = Case(name, self.scratch), self.options
        for tool in TOOLS:
            tasks = [task for task in options.tasks if tool.supports(case.workload, task)]
            if tasks and _chosen(tool, options.tools):
                for task in tasks:
                    self._run_tool(case, task, tool)
                self._worker(tool).unload()

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()

    def _run_tool(self, case: Case, task: str, tool: Tool) -> None:
        if self.options.prepare:
            self._get_ready(case, task, tool)
            return
        if not tool.is_peer or self.options.tolerance != "certified":
            self._attempt(case, task, tool, None)
        if tool.is_peer and self.options.tolerance != "default":
            self._tighten(case, task, tool)

    def _tighten(self, case: Case, task: str, tool: Tool) -> None:
        """Go down the tool's tolerances until the gap is met, or float32 holds it up."""
        gaps = [float("inf")] * 2
        loosest = self._loosest_promising(case, task, tool)
        for tol in self.options.tols or [tol for tol in tool.tolerances if tol <= loosest]:
            record = self._attempt(case, task, tool, tol)
            if "gap" not in record or certified(record):
                return
            if tool.variant.endswith("32") and record["gap"] > gaps[-2] / 2:
                return
            gaps.append(record["gap"])

    def _loosest_promising(self, case: Case, task: str, tool: Tool) -> float:
        """The tolerance that sufficed on the largest instance so far.

        Only the refit of a cross-validation is judged, so its folds get the path's tolerance.
        """
        task = "path" if task == "cv" else task
        known = self.results.matching(workload=case.name, task=task, tool=tool.name)
        met = [(r["scale"], r["tol"]) for r in known if certified(r) and r["tol"]]
        return max(met)[1] if met else float("inf")

    def _attempt(self, case: Case, task: str, tool: Tool, tol: float | None) -> dict:
        row = {"workload": case.name, "task": task}
        row |= {"scale": self.scratch.scale, "seed": self.scratch.seed}
        limit, record = self._limit(row, tool), row | {"tool": tool.name, "tol": tol}
        for old in self.results.matching(**record):
            settled = "gap" in old or old.get("seconds", 0) >= limit
            if tool.is_peer and settled and not self.options.again:
                return old
        record |= self._get_ready(case, task, tool) or self._solve(case, task, tool, tol, limit)
        if tool.family != "read" and not record.keys() & {"stopped", "error"}:
            record |= case.verdict(Solution.load(self.answer_file), self.options.check)
        self.results.add(record)
        print(_summary(record), flush=True)
        return record

    def _solve(self, case: Case, task: str, tool: Tool, tol: float | None, limit: float) -> dict:
        problem = case.problem(task, tool.layout(case.workload.storage))
        return self._worker(tool).solve(problem, tol, limit, self.answer_file)

    def _limit(self, row: dict, tool: Tool) -> float:
        limits, options = [self.options.limit], self.options
        for record in filter(certified, self.results.matching(**row) if tool.is_peer else []):
            if options.race and is_peer(record) and record["tool"] != tool.name:
                limits.append(record["seconds"])
            if options.stop_at and record["tool"] == "dprox":
                limits.append(options.stop_at * record["seconds"])
        return max(min(limits), SHORTEST_LIMIT)

    def _get_ready(self, case: Case, task: str, tool: Tool) -> dict:
        """Compile on a tiny instance, and load the real one. Gives the error, if any."""
        worker, kind = self._worker(tool), (case.name, task, tool.variant)
        if kind not in worker.compiled and tool.warms_up:
            tiny = Case(case.name, replace(self.scratch, scale=WARM_UP_SCALE), path_length=12)
            self._load(tiny, task, tool)
            self._solve(tiny, task, tool, None, WARM_UP_SECONDS)
            worker.compiled.add(kind)
        return self._load(case, task, tool)

    def _load(self, case: Case, task: str, tool: Tool) -> dict:
        problem = case.problem(task, tool.layout(case.workload.storage))
        return self._worker(tool).load(problem, tool.variant)

    def _worker(self, tool: Tool) -> Worker:
        python = vars(self.options).get(tool.environment) or sys.executable
        return self.workers.setdefault(tool.module, Worker(python, tool.module))


def _chosen(tool: Tool, patterns: list[str]) -> bool:
    return any(pattern == tool.family or fnmatch(tool.name, pattern) for pattern in patterns)


def _summary(record: dict) -> str:
    run = "{workload:16} {task:4} {tool:20} ".format(**record)
    run += f"tol {record['tol']:<7.0e} " if record["tol"] else "default     "
    if "error" in record:
        return run + record["error"]
    if "stopped" in record:
        return run + f"> {record['seconds']:.3g} s"
    formats = {
        "seconds": "{:8.4f} s",
        "gap": "gap {:.1e}",
        "passes": "{:.2f} passes",
        "support": "{} non-zeros",
    }
    figures = [form.format(record[key]) for key, form in formats.items() if record.get(key)]
    return run + "  ".join([*figures, f"{record['memory'] / 1e6:.0f} MB"])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add_scratch_options(parser)
    add("--workloads", nargs="+", default=["*"], help=f"patterns for: {', '.join(WORKLOADS)}")
    add("--tasks", nargs="+", default=TASKS, choices=TASKS)
    add("--tools", nargs="+", default=["*"], help=f"patterns for: {[t.name for t in TOOLS]}")
    add("--peers", help="the Python that has skglm, celer, scikit-learn and dask-glm")
    add("--adelie", help="the Python that has adelie")
    add("--results", type=Path, help="default: results.jsonl in the scratch folder")
    add("--tolerance", choices=("default", "certified", "both"), default="both", help="of peers")
    add("--tols", nargs="+", type=float, help="the tolerances to try on a peer, loosest first")
    add("--limit", type=float, default=300.0, help="seconds for one run")
    add("--race", action="store_true", help="stop a peer that is slower than another peer")
    add("--stop-at", type=float, metavar="RATIO", help="stop a peer at RATIO times dprox's time")
    add("--again", action="store_true", help="repeat the peers' recorded runs too")
    add("--check", type=int, default=10, metavar="N", help="judge N alphas of a path")
    add("--huge", action="store_true", help="include the 30 GB store")
    add("--prepare", action="store_true", help="write the data and compile, but time nothing")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    names = [name for pattern in options.workloads for name in WORKLOADS if fnmatch(name, pattern)]
    with (
        tempfile.TemporaryDirectory() as answers,
        closing(Comparison(options, Path(answers))) as comparison,
    ):
        for name in dict.fromkeys(names):
            if options.huge or WORKLOADS[name].data != "huge":
                comparison.run(name)


if __name__ == "__main__":
    main()
