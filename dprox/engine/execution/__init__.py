"""Where a pass runs: threads or a Dask cluster, each with its cache."""
