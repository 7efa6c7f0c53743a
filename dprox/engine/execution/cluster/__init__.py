"""Runs jobs on a Dask cluster. docs/clusters.md says what is left to Dask, and why not more.

Start with `executor` (a pass) and `mapping` (solving tasks), which submit the tasks in `worker`.
The `pool` says which workers take part, `placement` which blocks each owns, and `delivery` gets
them there. On a worker, the `plugin` holds a fit's state from one task to the next.
"""
