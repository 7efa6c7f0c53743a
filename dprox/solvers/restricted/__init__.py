"""Solving on a working set: from its Gram matrix, or by Newton steps on its columns."""
