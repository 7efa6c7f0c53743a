"""The workloads, and their data cached in a scratch folder."""

import argparse
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sklearn.datasets import load_diabetes

from benchmarks.designs import Dense, Design, Genotypes, Stored, Text
from benchmarks.real_data import write_news

DESIGNS: dict[str, Design] = {
    "tall": Dense(262_144, 2_048),
    "huge": Stored(3_670_016, 2_048),
    "wide": Dense(5_120, 100_000),
    "few": Dense(20_000_000, 100),
    "support": Dense(20_000, 20_000, support=3_000),
    "tall-correlated": Dense(262_144, 2_048, correlation=0.99),
    "wide-correlated": Dense(5_120, 100_000, correlation=0.99),
    "sorted": Dense(262_144, 2_048, sorted_rows=True),
    "sparse": Text(1_000_000, 1_000_000, support=1_000),
    "genotypes": Genotypes(20_000, 200_000),
    "polygenic": Genotypes(24_000, 60_000, support=6_000),
    "text": Text(10_000, 10_000, support=1_000),
    "corpus": Text(100_000, 100_000, support=5_000),
}


@dataclass(frozen=True)
class Workload:
    """A problem, and how its data reaches dprox."""

    data: str  # a key of DESIGNS, or the name of a real data set
    loss: str = "squared"
    l1_ratio: float = 1.0
    group_size: int = 1
    one_alpha: float = 0.05  # as a share of the largest useful alpha
    eps: float = 0.02  # the same, for the end of the path
    storage: str = "memory"  # or store, zstd, plink
    budget: float | None = None  # dprox's `memory`, as a share of the data's size
    path_length: int = 100


TALL, WIDE, SPARSE = Workload("tall"), Workload("wide"), Workload("sparse")
GENOTYPES = Workload("genotypes", storage="plink")
WORKLOADS = {
    "tall": TALL,
    "tall-store": replace(TALL, storage="store", budget=0.25),
    "huge-store": Workload("huge", storage="store"),
    "wide": WIDE,
    "wide-store": replace(WIDE, storage="store", budget=0.25),
    "few": Workload("few"),
    "diabetes": Workload("diabetes"),
    "riboflavin": Workload("riboflavin"),
    "tall-eps": replace(TALL, one_alpha=1e-3, eps=1e-3),
    "wide-eps": replace(WIDE, one_alpha=1e-3, eps=1e-3),
    "support": Workload("support"),
    "tall-correlated": Workload("tall-correlated"),
    "wide-correlated": Workload("wide-correlated"),
    "sorted": Workload("sorted"),
    "tall-zstd": replace(TALL, storage="zstd", budget=0.25),
    "tall-enet": replace(TALL, l1_ratio=0.5),
    "wide-enet": replace(WIDE, l1_ratio=0.5),
    "tall-logistic": replace(TALL, loss="logistic"),
    "wide-logistic": replace(WIDE, loss="logistic"),
    "tall-poisson": replace(TALL, loss="poisson"),
    "tall-multinomial": replace(TALL, loss="multinomial"),
    "tall-group": replace(TALL, group_size=8),
    "wide-group": replace(WIDE, group_size=8),
    "sparse": SPARSE,
    "sparse-enet": replace(SPARSE, l1_ratio=0.5),
    "sparse-logistic": replace(SPARSE, loss="logistic"),
    "sparse-store": replace(SPARSE, storage="store", budget=0.25),
    "sparse-logistic-store": replace(SPARSE, loss="logistic", storage="store", budget=0.25),
    "genotypes": GENOTYPES,
    "genotypes-enet": replace(GENOTYPES, l1_ratio=0.5),
    "genotypes-logistic": replace(GENOTYPES, loss="logistic"),
    "polygenic": Workload("polygenic", eps=0.027, storage="plink", budget=0.278, path_length=50),
    "text-logistic": Workload("text", loss="logistic", eps=0.008),
    "corpus-logistic": Workload("corpus", loss="logistic", eps=0.0011),
    "news-logistic": Workload("news", loss="logistic", eps=1e-3),
}


@dataclass(frozen=True)
class Scratch:
    """Makes each data set on first use: a folder with the matrix and targets.npz."""

    root: Path
    scale: float = 1.0
    seed: int = 0
    real_data: Path = Path()

    def design(self, data: str) -> Design:
        return DESIGNS[data].scaled(self.scale, self.seed)

    def folder(self, data: str) -> Path:
        folder = self.root / f"scale{self.scale:g}-seed{self.seed}" / data
        if not (folder / "targets.npz").exists():  # written last
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            np.savez(folder / "targets.npz", **self._write(data, folder))
        return folder

    def _write(self, data: str, folder: Path) -> dict[str, np.ndarray]:
        if data in DESIGNS:
            return self.design(data).write(folder)
        if data == "news":
            return write_news(self.real_data, folder)
        if data == "diabetes":
            X, y = load_diabetes(return_X_y=True)
        else:
            arrays = np.load(self.real_data / f"{data}.npz")
            X, y = arrays["X"], arrays["y"]
        np.save(folder / "X.npy", np.ascontiguousarray(X, float))
        return {"squared": y.astype(float)}


def add_scratch_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scratch", type=Path, required=True, help="folder for generated data")
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full data size")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", type=Path, default=Path(), help="folder with the real data")


def open_scratch(options: argparse.Namespace) -> Scratch:
    return Scratch(options.scratch.resolve(), options.scale, options.seed, options.data)


def main() -> None:
    parser = argparse.ArgumentParser(description="Generate the data of some workloads.")
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS, metavar="WORKLOAD")
    add_scratch_options(parser)
    options = parser.parse_args()
    for name in options.workloads:
        print(open_scratch(options).folder(WORKLOADS[name].data))


if __name__ == "__main__":
    main()
