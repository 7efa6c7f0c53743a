"""A tool's process as its driver sees it, and the file of results."""

import json
import os
import select
import signal
import subprocess
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.problem import Problem

PROJECT = Path(__file__).resolve().parent.parent
# For work outside the clock: evicting files, saving the answer, repeating a short run.
GRACE_SECONDS = 3.0


class Worker:
    """Starts on first use, and anew after it had to be killed."""

    def __init__(self, python: str, module: str) -> None:
        self.command = [python, "-m", "benchmarks.worker", module]
        self.process: subprocess.Popen | None = None
        self.compiled: set = set()

    def load(self, problem: Problem, variant: str) -> dict:
        return self._ask(None, call="load", problem=asdict(problem), variant=variant)

    def solve(self, problem: Problem, tol: float | None, limit: float, out: Path) -> dict:
        request = {"problem": asdict(problem), "tol": tol, "limit": limit, "out": str(out)}
        answer = self._ask(limit + GRACE_SECONDS, call="solve", **request)
        return answer or {"seconds": limit, "stopped": True}

    def unload(self) -> None:
        if self.process:
            self._ask(None, call="unload")

    def close(self) -> None:
        if self.process:
            os.killpg(self.process.pid, signal.SIGKILL)  # with any cluster that it started
            self.process.communicate()
        self.process, self.compiled = None, set()

    def _ask(self, patience: float | None, **request: Any) -> dict:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = self.process or subprocess.Popen(
            self.command, cwd=PROJECT, process_group=0, **pipes
        )
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not select.select([self.process.stdout], [], [], patience)[0]:
            self.close()
            return {}
        if line := self.process.stdout.readline():
            return json.loads(line)
        self.close()
        return {"error": "the process died"}


class Results:
    """One JSON object a line, appended as each run ends."""

    def __init__(self, file: Path) -> None:
        self.file = file
        lines = file.read_text().splitlines() if file.exists() else []
        self.records: list[dict] = [json.loads(line) for line in lines]

    def add(self, record: dict) -> None:
        self.records.append(record)
        with self.file.open("a") as file:
            print(json.dumps(record), file=file)

    def matching(self, **fields: Any) -> list[dict]:
        """The latest record of each distinct run with these fields."""
        latest = {
            tuple(record[key] for key in _IDENTITY): record
            for record in self.records
            if all(record[key] == value for key, value in fields.items())
        }
        return list(latest.values())


_IDENTITY = ("workload", "task", "scale", "seed", "tool", "tol")
TARGET_GAP = 1e-6


def certified(record: dict) -> bool:
    return record.get("gap", float("inf")) <= TARGET_GAP


def is_peer(record: dict) -> bool:
    return not record["tool"].startswith(("dprox", "read"))
