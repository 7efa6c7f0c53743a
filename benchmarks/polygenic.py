"""From a cohort's bed files to a chosen model, by the command line, beside bigstatsr and adelie.

`benchmarks.cohort` writes the cohort. The budget is the size of its bed files.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import dprox
from benchmarks.cohort import CHROMOSOMES, COVARIATES, TRAITS
from benchmarks.defaults import call

TOOLS = Path(__file__).parent / "tools"


def beds(folder: Path) -> list[Path]:
    return [folder / f"chr{number + 1}.bed" for number in range(CHROMOSOMES)]


def fit(folder: Path, model: Path, traits: list[str], *more: str) -> dict[str, Any]:
    """The time and peak memory are those of the whole command."""
    table, budget = folder / "traits.tsv", sum(bed.stat().st_size for bed in beds(folder))
    command = [sys.executable, "-m", "dprox", "fit", *beds(folder), "--json", *more]
    command += ["--covariates", f"{table}:{','.join(COVARIATES)}", "--memory", f"{budget}B"]
    command += ["--out", model, "--overwrite", *(f"--target={table}:{name}" for name in traits)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        summary = json.load(process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
    record = {"seconds": time.perf_counter() - start, "converged": status == 0}
    record["cpu_seconds"] = usage.ru_utime + usage.ru_stime
    record |= {"peak_mb": usage.ru_maxrss * 1024 // 10**6, "budget_mb": budget // 10**6}
    own = summary.get("traits", {traits[0]: summary}).values()
    record["passes"] = sum(one["n_passes"] for one in own)
    return record | {"supports": [len(one["coef"]) for one in own]}


def own_margins(folder: Path, model: Path) -> np.ndarray:
    table = folder / "traits.tsv"
    views = {"covariates": f"{table}:{','.join(COVARIATES)}", "keep": f"{table}:split=test"}
    held_out, fitted = dprox.open_dataset(beds(folder), **views), dprox.load(model)
    return getattr(fitted, "decision_function", fitted.predict)(held_out)


def correlation(folder: Path, trait: str, margins: np.ndarray) -> float:
    """Between the held-out people's scores and their trait, given the covariates."""
    table = pd.read_csv(folder / "traits.tsv", sep="\t").query("split == 'test'")
    known, both = table[COVARIATES].assign(one=1).to_numpy(), np.c_[margins, table[trait]]
    return np.corrcoef((both - known @ np.linalg.lstsq(known, both)[0]).T)[0, 1]


def join_chromosomes(folder: Path, scratch: Path) -> None:
    with (scratch / "all.bed").open("wb") as joined:
        for number, bed in enumerate(beds(folder)):
            joined.write(bed.read_bytes()[3 * (number > 0) :])
    (scratch / "all.bim").write_text(
        "".join(b.with_suffix(".bim").read_text() for b in beds(folder))
    )
    (scratch / "all.fam").write_text((folder / "chr1.fam").read_text())


def peers(options: argparse.Namespace, scratch: Path) -> None:
    folder, trait, model = options.folder, options.trait, scratch / "model"
    own = fit(folder, model, [trait], "--keep", str(folder / "unrelated.txt"))
    report("dprox", own, correlation=correlation(folder, trait, own_margins(folder, model)))
    adelie = [options.adelie, "-P", TOOLS / "adelie_cohort.py"]
    commands = {
        "adelie": (adelie, options.stop_adelie_at),
        # Its default path ends at a tenth of the covariates' alpha, far above the best one.
        "adelie, min_ratio=0.01": ([*adelie, "0.01"], options.stop_adelie_at),
        "bigstatsr": ([options.rscript, TOOLS / "bigstatsr.R"], options.stop_bigstatsr_at),
    }
    join_chromosomes(folder, scratch)
    for tool, (command, ratio) in commands.items():
        if ratio:
            record = call([*command, folder, trait, scratch], ratio * own["seconds"])
            if "seconds" in record:
                record["correlation"] = correlation(folder, trait, np.fromfile(scratch / "margins"))
                record["ratio"] = record["seconds"] / own["seconds"]
            report(tool, record)


def traits(options: argparse.Namespace, scratch: Path) -> None:
    """With one split for validation. The ratio is to the time of the first count."""
    times = []
    for count in options.counts:
        names = [f"trait{number + 1}" for number in range(count)]
        split = f"--folds={options.folder / 'traits.tsv'}:split"
        record = fit(options.folder, scratch / "model", names, split)
        times.append(record["seconds"])
        report(f"dprox, {count} traits", record, ratio=times[-1] / times[0])


def support(options: argparse.Namespace, scratch: Path) -> None:
    """One small alpha, for all people."""
    alpha = f"--alpha={options.alpha}"
    report("dprox", fit(options.folder, scratch / "model", [options.trait], alpha))


def report(tool: str, record: dict[str, Any], **more: float) -> None:
    print(json.dumps({"tool": tool} | record | more), flush=True)


def main() -> None:
    tasks = {task.__name__: task for task in (peers, traits, support)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trait", default="trait1", help="or disease")
    parser.add_argument("--counts", type=int, nargs="+", default=[1, TRAITS], help="of traits")
    parser.add_argument("--alpha", type=float, default=2e-4)
    parser.add_argument("--rscript", default="Rscript", help="an R with bigsnpr")
    parser.add_argument("--adelie", default=sys.executable, help="a Python with adelie")
    for peer in "bigstatsr", "adelie":
        parser.add_argument(
            f"--stop-{peer}-at", type=float, default=1000, help="times dprox's time; 0 to skip it"
        )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tasks[options.task](options, Path(scratch))


if __name__ == "__main__":
    main()
