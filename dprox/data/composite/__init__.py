"""Subsets and joins of sources. They are views: nothing is rewritten."""
