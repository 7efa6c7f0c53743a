"""The problem that a data set poses: its design, its folds and their certificates."""
