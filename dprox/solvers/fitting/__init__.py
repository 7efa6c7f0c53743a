"""The problem that a data set poses, from its first pass to its solutions."""
