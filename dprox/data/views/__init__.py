"""Subsets and joins of whole datasets. Nothing is rewritten. Start at `assembling`."""
