"""A workload on its generated data: the problem put to each tool, and the verdict on an answer."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks import layouts
from benchmarks.gap import Judge
from benchmarks.measuring import stored_bytes
from benchmarks.problem import Problem, Solution, read_target
from benchmarks.workloads import WORKLOADS, Scratch, Workload

SMALLEST_BUDGET = 64 * 2**20  # for scaled-down data


@dataclass
class Case:
    name: str
    scratch: Scratch
    path_length: int | None = None  # instead of the workload's own

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.name]

    @property
    def folder(self) -> Path:
        return self.scratch.folder(self.workload.data)

    @cached_property
    def judge(self) -> Judge:
        w = self.workload
        X, y = layouts.open_original(self.folder), read_target(self.folder, w.loss)
        return Judge(X, y, w.loss, w.l1_ratio, w.group_size)

    def problem(self, task: str, layout: str) -> Problem:
        w = self.workload
        length = self.path_length or w.path_length
        shares = [w.one_alpha] if task == "one" else np.geomspace(1, w.eps, length)
        size = stored_bytes(layouts.original(self.folder))
        return Problem(
            folder=str(self.folder),
            matrix=str(layouts.prepare(self.folder, layout, w.loss)),
            task=task,
            alphas=list(np.multiply(shares, self._largest_alpha())),
            loss=w.loss,
            l1_ratio=w.l1_ratio,
            group_size=w.group_size,
            memory=w.budget and max(int(w.budget * size), SMALLEST_BUDGET),
            on_disk=w.storage != "memory",
        )

    def verdict(self, solution: Solution, points: int) -> dict:
        """The worst gap among evenly spaced alphas, and the last one's objective and support."""
        last = len(solution.alphas) - 1
        chosen = np.unique(np.linspace(last, 0, points, endpoint=points > last).round().astype(int))
        objectives, gaps = self.judge.assess(Solution(*(part[chosen] for part in solution[:3])))
        support = int(solution.coefs[last].count_nonzero())
        return {"gap": float(gaps.max()), "objective": float(objectives[-1]), "support": support}

    def _largest_alpha(self) -> float:
        w = self.workload
        file = self.folder / f"largest-alpha-{w.loss}-{w.l1_ratio}-{w.group_size}.json"
        if not file.exists():
            file.write_text(json.dumps(self.judge.largest_alpha()))
        return json.loads(file.read_text())
