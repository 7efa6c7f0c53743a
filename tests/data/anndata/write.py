"""Writes cells.h5ad with the anndata package, which the tests themselves do not need."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

anndata.settings.allow_write_nullable_strings = True
random = np.random.default_rng(0)
kinds = np.arange(60) % 3
rates = np.full((3, 12), 0.7)
rates[[0, 1, 2], [4, 0, 9]] = 9.0
counts = random.poisson(rates[kinds] * random.lognormal(0, 0.5, (60, 1))).astype(np.float32)
obs = pd.DataFrame(
    {
        "cell_type": pd.Categorical.from_codes(kinds, ["B", "NK", "T, CD4"]),
        "donor": pd.array(np.arange(60) // 15, "Int64"),
        "tissue": pd.array(["lung"] * 45 + ["gut"] * 14 + [None], "string"),
    },
    index=[f"cell{number}" for number in range(60)],
)
genes = pd.DataFrame(index=[f"G{number}" for number in range(12)])
layers = {"by_genes": sparse.csc_matrix(counts.astype(np.int32)), "dense": counts}
cells = anndata.AnnData(sparse.csr_matrix(counts), obs, genes, layers=layers)
cells.write_h5ad(Path(__file__).with_name("cells.h5ad"), compression="gzip")
np.savetxt(Path(__file__).with_name("counts.txt"), counts, "%d")
