"""Sources in memory, the base classes of stored ones, and subsets and joins of any."""
