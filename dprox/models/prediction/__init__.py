"""Applying a fitted model to new data. `predictor` is the way in.

`new_data` decides whether X is read in place or encoded by `tables`. `columns`, `cohorts` and
`cells` match its columns, variants or genes to the model's. `margins` multiplies, and `outputs`
turns margins into classes, probabilities or expected targets.
"""
