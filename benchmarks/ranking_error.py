"""The binning error of ROC AUC and average precision, against scikit-learn's exact values.

    python -m benchmarks.ranking_error [ROWS]

Each row shows the worst of three orders of the rows: shuffled, by margin and by class.
"""

import sys
from collections.abc import Iterator
from functools import reduce
from operator import add
from time import process_time

import numpy as np
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

from dprox.arrays import Array
from dprox.models.scoring.ranking import Ranking

THREADS, TILE_ROWS = 4, 1000


def cases(n: int, seed: int = 0) -> Iterator[tuple[str, Array, Array, Array]]:
    """Names, margins, classes and weights."""
    random, ones = np.random.default_rng(seed), np.ones(n)
    z, noise = random.normal(size=(2, n))

    def drawn(logit: Array) -> Array:
        return random.random(n) < expit(logit)

    yield "normal", z, drawn(z), ones
    yield "no signal", z, drawn(0 * z), ones
    yield "nearly separable", z, drawn(50 * z), ones
    yield "ranked backwards", -z, drawn(3 * z - 2), ones
    yield "one positive in 1,000", z, drawn(2 * z - 9), ones
    yield "one negative in 1,000", z, drawn(2 * z + 9), ones
    yield "margins over 200 orders", np.sign(z) * 10 ** (20 * np.abs(z)), drawn(z), ones
    yield "margins equal to 9 digits", 1e6 + 1e-3 * z, drawn(z), ones
    yield "nine tenths tied", z * (noise > 1.28), drawn(z * (noise > 1.28) - 1), ones
    yield "20,000 tied values", np.round(3000 * z), drawn(z - 2), ones
    yield "near ties", np.round(z) + 1e-12 * noise, drawn(z + noise), ones
    yield "skewed weights", z, drawn(z - 2), np.exp(2 * noise)
    y = drawn(z - 2)
    yield "narrow negatives", np.where(y, z, 1e-9 * noise), y, ones


def orders(margins: Array, y: Array) -> dict[str, Array]:
    return {
        "shuffled": np.arange(len(y)),
        "by margin": np.argsort(margins),
        "by class": np.argsort(~y, kind="stable"),
    }


def errors(margins: Array, y: Array, weights: Array, order: Array) -> tuple[float, ...]:
    """Of both scores; and the looks at the rows and the seconds that they took."""

    def look(edges: list[Array]) -> Ranking:
        rankings = [Ranking(edges=edges) for _ in range(THREADS)]
        for ranking, share in zip(rankings, np.array_split(order, THREADS), strict=True):
            for rows in np.array_split(share, len(share) // TILE_ROWS + 1):
                ranking.add(margins[None, rows], weights[rows] * y[rows], weights[rows] * ~y[rows])
        return reduce(add, rankings)

    began = process_time()
    ranking = look([])
    if edges := ranking.edges_if_doubtful():
        ranking = look(edges)
    auc, precision, seconds = ranking.roc_auc(), ranking.average_precision(), process_time() - began
    return (
        abs(auc[0] - roc_auc_score(y, margins, sample_weight=weights)),
        abs(precision[0] - average_precision_score(y, margins, sample_weight=weights)),
        1 + bool(edges),
        seconds,
    )


if __name__ == "__main__":
    n_rows = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    print("| Margins | ROC AUC | Average precision | Looks | ns a row |\n|---|---|---|---|---|")
    for name, *case in cases(n_rows):
        found = np.array([errors(*case, order) for order in orders(*case[:2]).values()])
        auc, precision, _, seconds = found.max(axis=0)
        looks = ", ".join(f"{count:.0f}" for count in found[:, 2])
        print(f"| {name} | {auc:.1e} | {precision:.1e} | {looks} | {1e9 * seconds / n_rows:.0f} |")
