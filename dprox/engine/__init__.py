"""The data-backed smooth term: memory plan, sweep, kernels, cache and executors."""
