"""Whatever a user passes as X, as a `Source` of tiles. Start at `source`, then `opening`.

matrices   sources in memory, what all sources build on, and subsets and joins of them
files      local files of plain numbers, such as .npy
zarr       Zarr arrays and groups
store      dprox's own Zarr layout
dask       Dask arrays and frames
genotypes  PLINK sets and VCF Zarr
cells      AnnData
tables     CSV, Parquet and data frames, and how their columns become features
samples    traits and covariates that are matched to the rows by identifier
views      the options of `open_dataset` that choose, join and add rows and columns
remote     URLs, downloads and retries
"""
