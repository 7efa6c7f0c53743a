"""Seeded generators of design matrices and targets."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import zarr
from scipy import sparse
from scipy.signal import lfilter
from scipy.special import expit, ndtri

from dprox.data.store import write_store

BLOCK_CELLS = 2**23
CLASSES = 4
SIGNAL_TO_NOISE = 4.0
FACTORS = 5
FACTOR_SHARE = 0.2  # of a column's variance


@dataclass(frozen=True)
class Design:
    """A shape, with the seed and the number of true features."""

    rows: int
    columns: int
    support: int = 100
    seed: int = 0

    def scaled(self, scale: float, seed: int) -> "Design":
        """The same design with `scale` times the cells: the longer side takes the change."""
        side = "rows" if self.rows >= self.columns else "columns"
        return replace(self, seed=seed, **{side: max(64, round(getattr(self, side) * scale))})

    def random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])

    def truth(self, candidates: int | None = None) -> np.ndarray:
        """True coefficients, one column per class, on a support among the first `candidates`."""
        random, candidates = self.random(0), min(candidates or self.columns, self.columns)
        support = random.choice(candidates, min(self.support, candidates // 2), replace=False)
        coef = np.zeros((self.columns, CLASSES), np.float32)
        coef[support] = random.standard_normal((len(support), CLASSES))
        return coef

    def targets(self, signals: np.ndarray) -> dict[str, np.ndarray]:
        """A target for each loss, from the true margins."""
        random = self.random(1)
        signals = (signals - signals.mean(0, dtype=float)) / signals.std(0, dtype=float)
        signal, n = signals[:, 0], len(signals)
        targets = {
            "squared": signal + random.standard_normal(n) / np.sqrt(SIGNAL_TO_NOISE),
            "logistic": random.random(n) < expit(3 * signal),
            "poisson": random.poisson(np.exp(0.7 * signal)),
            "multinomial": np.argmax(2 * signals + random.gumbel(size=signals.shape), axis=1),
        }
        return {loss: y.astype(np.float32) for loss, y in targets.items()}


@dataclass(frozen=True)
class Dense(Design):
    """Gaussian float32 columns: an AR(1) chain plus a few factors common to all."""

    correlation: float = 0.7  # of neighbours in the chain
    sorted_rows: bool = False  # by the squared loss's target

    def blocks(self) -> Iterator[np.ndarray]:
        """Successive row blocks; a few are made at a time, on threads."""
        step = max(1, BLOCK_CELLS // self.columns)
        starts = range(0, self.rows, step)
        loadings = self.random(2).standard_normal((FACTORS, self.columns), np.float32)
        loadings *= np.sqrt(FACTOR_SHARE / FACTORS)
        with ThreadPoolExecutor() as pool:
            for first in range(0, len(starts), 8):
                yield from pool.map(
                    lambda start: self._block(start, min(step, self.rows - start), loadings),
                    starts[first : first + 8],
                )

    def _block(self, start: int, rows: int, loadings: np.ndarray) -> np.ndarray:
        random = self.random(3, start)
        block = _chain(random, (rows, self.columns), self.correlation, np.sqrt(1 - FACTOR_SHARE))
        block += random.standard_normal((rows, FACTORS), np.float32) @ loadings
        return block

    def write(self, folder: Path) -> dict[str, np.ndarray]:
        shape = (self.rows, self.columns)
        X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, shape)
        start = 0
        for block in self.blocks():
            X[start : start + len(block)] = block
            start += len(block)
        targets = self.targets(X @ self.truth())
        order = np.argsort(targets["squared"]) if self.sorted_rows else slice(None)
        if self.sorted_rows:
            X[:] = X[order]
        return {loss: y[order] for loss, y in targets.items()}


@dataclass(frozen=True)
class Stored(Dense):
    """A dense design too large to keep twice: it is written straight to a store."""

    def write(self, folder: Path) -> dict[str, np.ndarray]:
        truth, signals = self.truth(), []

        def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for block in self.blocks():
                signals.append(block @ truth)
                yield block, np.zeros(len(block), np.float32)

        store = write_store(folder / "squared.zarr", batches())
        targets = self.targets(np.concatenate(signals))
        zarr.open_array(store / "y")[:] = targets["squared"]
        return targets


@dataclass(frozen=True)
class Text(Design):
    """Sparse tf-idf rows of unit norm: Zipf word frequencies, log-normal document lengths."""

    words_per_row: int = 58  # drawn; about 50 are distinct

    def scaled(self, scale: float, seed: int) -> "Text":
        side = max(64, round(self.rows * scale))
        return replace(self, rows=side, columns=side, seed=seed)

    def write(self, folder: Path) -> dict[str, np.ndarray]:
        X = self._tf_idf(self._counts())
        signals = X @ self.truth(candidates=10 * self.support)
        # A real vocabulary is not in order of frequency.
        X.indices = self.random(4).permutation(self.columns).astype(np.int32)[X.indices]
        X.has_sorted_indices = False
        X.sort_indices()
        sparse.save_npz(folder / "X.npz", X, compressed=False)
        return self.targets(signals)

    def _counts(self) -> sparse.csr_matrix:
        random = self.random(2)
        lengths = np.ceil(random.lognormal(np.log(self.words_per_row) - 0.32, 0.8, self.rows))
        starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
        ranks = (self.columns + 1.0) ** random.random(starts[-1]) - 1
        entries = (np.ones(len(ranks), np.float32), ranks.astype(np.int32), starts)
        counts = sparse.csr_matrix(entries, shape=(self.rows, self.columns))
        counts.sum_duplicates()
        return counts

    def _tf_idf(self, X: sparse.csr_matrix) -> sparse.csr_matrix:
        documents = np.bincount(X.indices, minlength=self.columns)
        rarity = (1 + np.log((1 + self.rows) / (1 + documents))).astype(np.float32)
        X.data = (1 + np.log(X.data)) * rarity[X.indices]
        norms = np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1]))
        X.data /= np.repeat(norms, np.diff(X.indptr))
        return X


@dataclass(frozen=True)
class Genotypes(Design):
    """Allele counts in int8, stored by column. Each haplotype thresholds an AR(1) chain."""

    linkage: float = 0.9
    run: int = 250  # variants between two breaks in the chain

    def scaled(self, scale: float, seed: int) -> "Genotypes":
        rows, columns = (max(64, round(side * scale**0.5)) for side in (self.rows, self.columns))
        return replace(self, rows=rows, columns=columns, seed=seed)

    def write(self, folder: Path) -> dict[str, np.ndarray]:
        shape = (self.rows, self.columns)
        X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.int8, shape, fortran_order=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda start: self._fill(X, start), range(0, self.columns, self.run)))
        truth = self.truth()
        support = np.flatnonzero(truth[:, 0])
        return self.targets(X[:, support] @ truth[support])

    def _fill(self, X: np.ndarray, start: int) -> None:
        """People draw their two haplotypes from a pool, anew in each run."""
        random, panel = self.random(2, start), X.T[start : start + self.run]
        thresholds = ndtri(random.uniform(0.02, 0.5, len(panel)))
        pool = _chain(random, (2_000, len(panel)), self.linkage, 1.0) < thresholds
        pool = np.ascontiguousarray(pool.T, np.int8)
        mothers, fathers = random.integers(pool.shape[1], size=(2, self.rows))
        panel[:] = pool.take(mothers, axis=1) + pool.take(fathers, axis=1)


def _chain(
    random: np.random.Generator, shape: tuple[int, int], correlation: float, deviation: float
) -> np.ndarray:
    """Rows of a stationary AR(1) process."""
    innovation = np.sqrt(1 - correlation**2)
    noise = random.standard_normal(shape, np.float32)
    noise[:, 0] /= innovation
    return lfilter(np.float32([deviation * innovation]), np.float32([1, -correlation]), noise)
