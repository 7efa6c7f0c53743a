"""Pieces of a matrix in memory, dense, sparse or packed, with one interface and their kernels."""
