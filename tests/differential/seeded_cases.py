"""Seeded problems with awkward numbers, and the ways to store and fit them."""

import os
from itertools import product
from typing import NamedTuple

import dask.array as da
import numpy as np
import zarr
from bed_reader import to_bed
from scipy import sparse

N_SEEDS = int(os.environ.get("DPROX_TEST_SEEDS", "1"))
N_FOLDS = 3
CHUNK_ROWS = 50  # few enough for a chunk to be read within the small budget
LOSSES = ["squared", "logistic", "poisson", "huber"]
# Up to 384 columns dprox takes the Gram matrix of them all; beyond that it uses working sets,
# in one way if there are twice as many rows as columns, and in another if not.
SHAPES = {"few": (900, 12), "many": (840, 390), "wide": (150, 450)}
TOLS = {"loose": 1e-2, "default": None, "tight": 1e-10}
CODES = {"code99999999": 99999999, "code1e9": 1e9, "code2147483647": 2**31 - 1}
CANCELLING = [*CODES, "one_coded_row", "times"]  # margins are small differences of large terms


def _npy(X, path):
    np.save(path / "X.npy", X)
    return path / "X.npy"


def _zarr(X, path):
    zarr.create_array(path / "X.zarr", data=X, chunks=(CHUNK_ROWS, X.shape[1]))
    return path / "X.zarr"


def _bed(X, path):
    to_bed(path / "X.bed", X)
    return path / "X.bed"


SOURCES = {
    "c": lambda X, _: np.ascontiguousarray(X),
    "fortran": lambda X, _: np.asfortranarray(X),
    "float32": lambda X, _: X.astype(np.float32),
    "npy": _npy,
    "csr": lambda X, _: sparse.csr_array(X),
    "csc": lambda X, _: sparse.csc_array(X),
    "zarr": _zarr,
    "dask": lambda X, _: da.from_array(X, chunks=(CHUNK_ROWS, -1)),
    "bed": _bed,
}


class Case(NamedTuple):
    data: str = "plain"
    loss: str = "squared"
    shape: str = "few"
    source: str = "c"
    tol: str = "default"
    penalty: str = "lasso"  # or "enet", or "factors": a Lasso with some columns unpenalised
    call: str = "cv"  # or "path", or "single" for one alpha
    weighted: bool = False
    standardize: bool = False
    small_budget: bool = False
    cut_short: bool = False  # stopped after one iteration, when its gaps must hold too
    seed: int = 0

    def __str__(self):
        flags = [name for name, value in self._asdict().items() if value is True]
        words = [value for value in self if isinstance(value, str)]
        return "-".join([*words, *flags, f"seed{self.seed}"])

    @property
    def must_converge(self):
        """Elsewhere float64 may not be enough, and a fit need only be honest about that."""
        beyond = self.data == "code2147483647" or (self.data in CANCELLING and self.tol == "tight")
        return not beyond and not self.cut_short

    @property
    def max_iter(self):
        """Where each iteration may read the data, a low limit makes a stuck fit fail quickly."""
        if self.cut_short:
            return 1
        reads = self.loss != "squared" or self.small_budget
        return 300 if self.data in CANCELLING and reads else 10_000


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    folds: np.ndarray  # for each row, the fold that validates on it
    alphas: np.ndarray
    l1_ratio: float
    factors: np.ndarray


def make_problem(case):
    rng = np.random.default_rng(list(str(case).encode()))
    X = _ordinary_columns(case, rng)
    n_rows, n_columns = X.shape
    signal = (X[:, :6] - X[:, :6].mean(axis=0)) / X[:, :6].std(axis=0) @ [1, -1, 0.6, 0, 0.4, -0.3]
    y = signal if case.data == "noiseless" else _targets(case.loss, signal, rng)
    X = _awkward_columns(case.data, X, rng)
    if case.source == "float32":
        X = X.astype(np.float32).astype(float)

    alphas = np.geomspace(0.3, 0.003 if case.shape == "few" else 0.04, 4)
    if case.data == "noiseless":
        alphas = np.geomspace(0.1, 1e-7, 4)
    elif case.loss != "squared":
        alphas /= {"logistic": 2, "huber": 1.5, "poisson": 0.7}[case.loss]
    if case.data in ("large_target", "small_target"):
        unit = 1e8 if case.data == "large_target" else 1e-8
        y, alphas = unit * (y + 1e3), unit * alphas

    factors = np.ones(n_columns)
    if case.penalty == "factors":
        factors = rng.uniform(0.7, 2, n_columns)
        factors[[rng.integers(3), 7]] = 0  # the first is an awkward column, if there are any
    weights = np.ones(n_rows)
    if case.weighted:
        weights = rng.uniform(0.2, 3, n_rows) * (rng.random(n_rows) > 0.1)
    folds = rng.permutation(n_rows) % N_FOLDS
    alphas = alphas[-1:] if case.call == "single" else alphas
    return Problem(X, y, weights, folds, alphas, 0.6 if case.penalty == "enet" else 1.0, factors)


def _ordinary_columns(case, rng):
    shape = SHAPES[case.shape]
    if case.source == "bed":
        return rng.binomial(2, rng.uniform(0.15, 0.5, shape[1]), shape).astype(float)
    X = rng.normal(size=shape)
    X = 0.8 * X + 0.6 * np.roll(X, 1, axis=1)
    return 2 * X * (rng.random(shape) < 0.25) if case.source in ("csr", "csc") else X


def _targets(loss, signal, rng):
    if loss == "logistic":
        return (signal + rng.logistic(size=len(signal)) > 0).astype(float)
    if loss == "poisson":
        return rng.poisson(np.exp(np.clip(signal / 2, -3, 3))).astype(float)
    noise = rng.standard_t(3, len(signal)) if loss == "huber" else rng.normal(size=len(signal))
    return signal + 0.7 * noise


def _awkward_columns(data, X, rng):
    n_rows, n_columns = X.shape
    if data in CODES:
        X[rng.choice(n_rows, n_rows // 10, replace=False), : rng.integers(2, 6)] = CODES[data]
    elif data == "one_coded_row":
        X[rng.integers(n_rows), :12] = 99999999
    elif data == "times":  # a start and an end in epoch seconds; the duration is what matters
        durations = rng.choice([1, 5, 30]) * (X[:, 1] - X[:, 1].min())
        X[:, 0] = 1.6e9 + rng.uniform(0, 1e8, n_rows)
        X[:, 1] = X[:, 0] + durations
    elif data == "scales":
        X[:, :12] += rng.choice([0, 1e3], 12)
        X[:, :12] *= rng.permutation(np.geomspace(1e-6, 1e6, 12))
        X[:, 12:] *= 10 ** rng.uniform(-6, 0, n_columns - 12)
    return X


def all_cases():
    return list(dict.fromkeys(case for seed in range(N_SEEDS) for case in _cases(seed)))


def _cases(seed):
    rng = np.random.default_rng(seed)

    def crossed(**axes):
        """Every combination of the axes, with the other options dealt out evenly at random."""
        cases = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
        choices = {
            "loss": LOSSES,
            "shape": list(SHAPES),
            # Only genotypes fit in a bed file, and float32 would round the durations away.
            "source": [name for name in SOURCES if name not in ("bed", "float32")],
            "tol": ["loose", "default", "default", "tight"],
            "penalty": ["lasso", "enet", "factors"],
            "call": ["cv", "cv", "path", "single"],
            "weighted": [False, True],
            "standardize": [False, False, True],
            "small_budget": [False, False, True],
        }
        for name, values in choices.items():
            for case, turn in zip(cases, rng.permutation(len(cases)), strict=True):
                case.setdefault(name, values[turn % len(values)])
        return [Case(**case, seed=seed) for case in cases]

    sizes, squared = ["few", "many"], ["squared"]
    return [
        *(Case(data, shape=shape, seed=seed) for data, shape in product(CANCELLING, sizes)),
        *crossed(data=["plain", "scales", *CODES, "times"], loss=LOSSES),
        *crossed(data=["plain"], source=list(SOURCES), shape=sizes),
        *crossed(data=["code1e9"], loss=squared, source=[s for s in SOURCES if s != "bed"]),
        *crossed(data=["times"], loss=squared, tol=list(TOLS), shape=sizes),
        *crossed(data=["large_target", "small_target", "scales"], loss=squared, shape=sizes),
        *crossed(data=["noiseless"], loss=squared, tol=["default"], shape=list(SHAPES)),
        *crossed(data=["plain"], source=["bed"], loss=LOSSES),
        *crossed(data=["plain", "code99999999"], loss=LOSSES, cut_short=[True]),
    ]
