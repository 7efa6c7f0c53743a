"""The process in which one tool runs: it answers JSON requests, one a line, until input ends.

It keeps its compiled code and its last data between requests.
"""

import gc
import json
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.measuring import PeakMemory, evict, timed
from benchmarks.problem import Problem

# Short runs are noisy, so they are repeated and the best is kept.
REPEAT_SECONDS = 0.5
MOST_REPEATS = 20


class Runner:
    def __init__(self, module: str) -> None:
        self.tool = import_module(f"benchmarks.tools.{module}")
        self.loaded: tuple[Problem, str] | None = None
        self.data: Any = None

    def load(self, problem: Problem, variant: str) -> dict:
        wanted = (replace(problem, task="", alphas=[]), variant)
        if wanted != self.loaded:
            self.unload()
            self.data, self.loaded = self.tool.load(problem, variant), wanted
        return {}

    def unload(self) -> dict:
        self.data = self.loaded = None
        gc.collect()  # some tools keep the data in reference cycles
        return {}

    def solve(self, problem: Problem, tol: float | None, limit: float, out: str) -> dict:
        runs: list[dict] = []
        while len(runs) < MOST_REPEATS and sum(run["seconds"] for run in runs) < REPEAT_SECONDS:
            if problem.on_disk:
                evict(Path(problem.matrix))
            memory = PeakMemory()
            outcome = _within(limit, lambda: self.tool.solve(self.data, problem, tol))
            if outcome is None:
                return {"seconds": limit, "stopped": True}
            seconds, solution = outcome
            runs.append({"seconds": seconds, "memory": sum(memory.per_process())})
        if solution is not None:
            solution.save(Path(out))
        return {
            "seconds": min(run["seconds"] for run in runs),
            "memory": getattr(self.tool, "peak_memory", lambda: runs[0]["memory"])(),
            "passes": solution and solution.passes,
        }


class OutOfTime(BaseException):
    """Not an Exception, so that no tool takes it for an error of its own."""


def _within(limit: float, call: Callable[[], Any]) -> tuple[float, Any] | None:
    """Interrupt a slow call, which saves starting and compiling anew."""
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        seconds, result = timed(call)
        return (seconds, result) if seconds < limit else None
    except BaseException:  # compiled code may wrap the interruption in another error
        if signal.getitimer(signal.ITIMER_REAL)[0]:
            raise
        return None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _interrupt(*_: Any) -> None:
    raise OutOfTime


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a tool prints must not pass for an answer
    signal.signal(signal.SIGALRM, _interrupt)
    runner = Runner(sys.argv[1])
    warnings.simplefilter("ignore")  # the gap says what converged
    for line in sys.stdin:
        request = json.loads(line)
        if "problem" in request:
            request["problem"] = Problem(**request["problem"])
        try:
            answer = getattr(runner, request.pop("call"))(**request)
        except Exception as error:
            traceback.print_exc()
            answer = {"error": repr(error)[:200]}
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main()
