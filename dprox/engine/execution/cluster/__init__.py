"""Runs jobs on the workers of a Dask cluster, and carries on as they come and go."""
