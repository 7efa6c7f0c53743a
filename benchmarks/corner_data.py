"""The data of `corners`: each kind at any size, in memory and as files, with any loss's target."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from bed_reader import to_bed
from scipy import sparse, special, stats
from sklearn import datasets

from benchmarks import clicks, designs
from dprox.data.store import write_store

CLASSIFIERS = "logistic", "hinge"


class Shape(NamedTuple):
    """A table's columns are its levels. Real data has the size that it has."""

    kind: str
    rows: int = 0
    columns: int = 0
    support: int = 20


def _table(file: Path, target: str) -> tuple[pd.DataFrame, np.ndarray]:
    table = pd.read_csv(file)
    return table.drop(columns=target), table[target].to_numpy()


def _archive(file: Path) -> tuple[np.ndarray, np.ndarray]:
    with np.load(file) as archive:
        return archive["X"], archive["y"]


# Each set's loss, and its reader. scikit-learn bundles the first; the others are in `--data`.
BUNDLED = {
    "diabetes": ("squared", lambda _: datasets.load_diabetes(return_X_y=True, scaled=False)),
    "cancer": ("logistic", lambda _: datasets.load_breast_cancer(return_X_y=True)),
    "wine": ("logistic", lambda _: datasets.load_wine(return_X_y=True)),
}
IN_FOLDER = {
    "saheart": ("logistic", lambda folder: _table(folder / "saheart.csv", "chd")),
    "churn": ("logistic", lambda folder: _table(folder / "churn.csv", "churn")),
    "colon": ("logistic", lambda folder: _archive(folder / "colon.npz")),
    "riboflavin": ("squared", lambda folder: _archive(folder / "riboflavin.npz")),
}
REAL = BUNDLED | IN_FOLDER


@dataclass(frozen=True)
class Maker:
    scratch: Path
    real: Path | None
    seed: int

    @lru_cache(2)  # noqa: B019
    def matrix(self, shape: Shape) -> tuple[Any, np.ndarray]:
        """X, and the real target or a noisy signal that targets are made from."""
        if shape.kind in REAL:
            return REAL[shape.kind][1](self.real)
        if shape.kind == "table":
            codes, margins = next(clicks.pieces(shape.rows, shape.columns, self.seed))
            X = pd.DataFrame({f"c{c}": own for c, own in enumerate(codes)}).map("v{}".format)
            noise = np.random.default_rng(self.seed).normal(size=len(X))
            return X, stats.zscore(margins) + noise / designs.SIGNAL_TO_NOISE**0.5
        design = {"text": designs.Text, "genotypes": designs.Genotypes}.get(shape.kind)
        folder = Path(mkdtemp(dir=self.scratch))
        signal = (design or designs.Dense)(*shape[1:], self.seed).write(folder)["squared"]
        file = next(folder.iterdir())
        X = sparse.load_npz(file) if shape.kind == "text" else np.load(file)
        file.unlink()
        return X, signal.astype(float)

    def target(self, shape: Shape, loss: str, classes: int) -> np.ndarray:
        signal, random = self.matrix(shape)[1], np.random.default_rng([self.seed, 1])
        if shape.kind in REAL or loss in ("squared", "huber", "absolute", "quantile"):
            return signal
        if loss in CLASSIFIERS:
            return pd.qcut(signal, classes, labels=False)
        if loss == "cox":
            times = random.exponential([np.exp(-signal), np.full(len(signal), 2)])
            return np.c_[times.min(axis=0), times[0] <= times[1]]
        if loss == "binomial":
            return random.binomial(10, special.expit(signal)) / 10
        counts = random.poisson(np.exp(0.7 * signal))
        amounts = {"tweedie": random.gamma(counts), "gamma": random.gamma(2, np.exp(0.7 * signal))}
        return amounts.get(loss, counts)

    @lru_cache(2)  # noqa: B019
    def files(self, shape: Shape, loss: str, classes: int, count: int) -> tuple[list[str], str]:
        """The data in so many files of its usual format, and the target's name if it needs one."""
        X, y = self.matrix(shape)[0], self.target(shape, loss, classes)
        folder, target = Path(mkdtemp(dir=self.scratch)), ""
        if shape.kind == "genotypes":
            ids, target = [f"p{k}" for k in range(len(y))], f"{folder}/traits.tsv:y"
            pd.DataFrame({"IID": ids, "y": y}).to_csv(folder / "traits.tsv", sep="\t", index=False)
            for k, own in enumerate(np.array_split(np.arange(X.shape[1]), count)):
                names = {"iid": ids, "sid": [f"rs{j}" for j in own], "bp_position": own + 1}
                to_bed(folder / f"part{k:03}.bed", X[:, own], names)
            return sorted(map(str, folder.glob("*.bed"))), target
        for k, own in enumerate(np.array_split(np.arange(len(y)), count)):
            stem = f"{folder}/part{k:03}"
            if shape.kind == "text":
                datasets.dump_svmlight_file(X[own], y[own], f"{stem}.libsvm", zero_based=False)
            elif shape.kind in ("store", "wide"):
                write_store(f"{stem}.zarr", [(X[own], y[own].astype(float))])
            else:
                table, target = pd.DataFrame(X).iloc[own].rename(columns=str), "y"
                table.assign(y=y[own]).to_csv(f"{stem}.csv", index=False)
        return sorted(map(str, folder.iterdir())), target
