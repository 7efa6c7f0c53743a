"""Scores of predictions, gathered a batch of rows at a time."""
