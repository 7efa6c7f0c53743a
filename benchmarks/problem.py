"""What a tool is asked, and what it answers. Peers' environments import this too."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

CORES = len(os.sched_getaffinity(0))
FOLDS = 5


@dataclass(frozen=True)
class Problem:
    """Mean loss plus alpha times the penalty, with an intercept and unscaled columns.

    The multinomial penalty ties a column's classes together, as adelie's does.
    """

    folder: str  # of the generated data
    matrix: str  # the file or store that this tool reads
    task: str  # one, path or cv
    alphas: list[float]
    loss: str = "squared"
    l1_ratio: float = 1.0
    group_size: int = 1
    memory: int | None = None
    on_disk: bool = False

    def target(self) -> np.ndarray:
        return read_target(Path(self.folder), self.loss)


class Solution(NamedTuple):
    """One row per alpha; cross-validation gives the refit at its chosen alpha."""

    alphas: Any
    coefs: Any  # dense or sparse, alphas x (columns * classes), a column's classes adjacent
    intercepts: Any
    passes: float | None = None

    def save(self, file: Path) -> None:
        sparse.save_npz(file.with_suffix(".coefs.npz"), sparse.csr_matrix(self.coefs), False)
        np.savez(file.with_suffix(".npz"), alphas=self.alphas, intercepts=self.intercepts)

    @staticmethod
    def load(file: Path) -> "Solution":
        coefs, rest = sparse.load_npz(file.with_suffix(".coefs.npz")), np.load(f"{file}.npz")
        intercepts = rest["intercepts"].reshape(coefs.shape[0], -1)
        return Solution(rest["alphas"].astype(float), coefs.astype(float), intercepts.astype(float))


def read_target(folder: Path, loss: str) -> np.ndarray:
    return np.load(folder / "targets.npz")[loss]


def read_matrix(file: str | Path, mapped: bool = False) -> Any:
    if Path(file).suffix == ".npz":
        return sparse.load_npz(file)
    return np.load(file, mmap_mode="c" if mapped else None)
