"""Benchmarks of dprox beside other solvers. See README.md in this folder."""
