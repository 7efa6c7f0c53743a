"""adelie with five folds, for benchmarks/polygenic.py: [RATIO] FOLDER TRAIT SCRATCH."""

import json
import os
import sys
import time
from pathlib import Path

import adelie
import numpy as np
import pandas as pd
from bed_reader import open_bed

THREADS = os.cpu_count()


def design(folder: Path, scratch: Path, covariates: np.ndarray, rows: np.ndarray):
    """The covariates, and each chromosome in adelie's own format."""
    blocks = [adelie.matrix.dense(np.asfortranarray(covariates[rows]), n_threads=THREADS)]
    for bed in sorted(folder.glob("chr*.bed")):
        stored = adelie.io.snp_unphased(str(scratch / f"{bed.stem}-{len(rows)}.snpdat"))
        stored.write(open_bed(bed).read(np.s_[rows, :], dtype="int8"), n_threads=THREADS)
        blocks.append(adelie.matrix.snp_unphased(stored, n_threads=THREADS))
    return adelie.matrix.concatenate(blocks, axis=1, n_threads=THREADS)


def main(folder: Path, trait: str, scratch: Path, **grid: float) -> None:
    table = pd.read_csv(folder / "traits.tsv", sep="\t")
    covariates = table.loc[:, "age":"PC10"].to_numpy(float)
    covariates = (covariates - covariates.mean(axis=0)) / covariates.std(axis=0)
    train, test = (np.flatnonzero((table["split"] == "test") == held) for held in (False, True))
    family = adelie.glm.binomial if trait == "disease" else adelie.glm.gaussian
    print("ready", flush=True)
    start = time.perf_counter()
    X, glm = design(folder, scratch, covariates, train), family(table[trait].to_numpy(float)[train])
    penalty = (np.arange(X.shape[1]) >= covariates.shape[1]).astype(float)
    options = {"penalty": penalty, "n_threads": THREADS, "progress_bar": False}
    state = adelie.cv_grpnet(X, glm, n_folds=5, seed=0, **grid, **options).fit(X, glm, **options)
    seconds = time.perf_counter() - start
    held_out = design(folder, scratch, covariates, test)
    margins = adelie.diagnostic.predict(held_out, state.betas[-1], state.intercepts[-1:])
    margins.ravel().tofile(scratch / "margins")
    print(json.dumps({"seconds": seconds, "support": state.betas[-1].nnz}))


if __name__ == "__main__":
    *ratio, folder, trait, scratch = sys.argv[1:]
    main(Path(folder), trait, Path(scratch), **{"min_ratio": float(ratio[0])} if ratio else {})
