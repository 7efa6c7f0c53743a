"""The clicks table: 20 columns of skewed categories. Peers' environments import this too."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet

N_COLUMNS, PIECE_ROWS = 20, 250_000
# A level of the first column of a pair decides that of the second, as a site does its publisher.
NESTED = {19: 14, 16: 9, 11: 4}
TWEEDIE_POWER = 1.5


def level_counts(total):
    """From 2 levels up, evenly in log, so that they add up to the total."""
    ratios = np.linspace(1, 4, 30_000)[:, None] ** np.arange(N_COLUMNS)
    counts = np.rint(2 * ratios[np.abs(2 * ratios.sum(axis=1) - total).argmin()]).astype(int)
    counts[-1] += total - counts.sum()
    return counts


def pieces(rows, levels, seed=0):
    """Codes from 0, which follow Zipf's law, and margins. A tenth of the levels have an effect."""
    random, counts = np.random.default_rng(seed), level_counts(levels)
    effects = [random.normal(0, 0.6, n) * (random.random(n) < 0.1) for n in counts]
    ranks = [random.permutation(n) for n in counts]
    parents = {c: random.integers(0, counts[parent], counts[c]) for c, parent in NESTED.items()}
    for start in range(0, rows, PIECE_ROWS):
        uniform = random.random((N_COLUMNS, min(PIECE_ROWS, rows - start)))
        codes = [
            r[((len(r) + 1) ** u).astype(int) - 1] for r, u in zip(ranks, uniform, strict=True)
        ]
        for child, parent in NESTED.items():
            codes[parent] = parents[child][codes[child]]
        yield codes, sum(effect[own] for effect, own in zip(effects, codes, strict=True))


def target(loss, margins, random):
    """Clicks, one in eight; counts; or sums of claims, most of which are zero."""
    margins = margins - margins.mean()
    if loss == "logistic":
        return (random.logistic(size=len(margins)) < margins - 2.1).astype(np.float64)
    counts = random.poisson(np.exp(margins - 1.5))
    return counts.astype(np.float64) if loss == "poisson" else random.gamma(counts)


def tables(rows, levels, loss="logistic", seed=0):
    random = np.random.default_rng(seed + 1)
    names = [pa.array([f"v{k:05}" for k in range(count)]) for count in level_counts(levels)]
    for codes, margins in pieces(rows, levels, seed):
        columns = {
            f"c{c}": pa.DictionaryArray.from_arrays(own.astype(np.int32), names[c])
            for c, own in enumerate(codes)
        }
        yield pa.table(columns | {"y": target(loss, margins, random)})


def write_parquet(path, rows, levels, seed=0):
    """With plain text columns, as other programs write them."""
    schema = pa.schema([*((f"c{c}", pa.string()) for c in range(N_COLUMNS)), ("y", pa.float64())])
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for table in tables(rows, levels, seed=seed):
            writer.write_table(table.cast(schema))
