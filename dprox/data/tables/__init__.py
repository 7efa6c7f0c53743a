"""Raw tables, and how their columns become a design matrix.

`finding` lists the files that a user means, and `readers` gives the cells of each. `rows` checks
them, and an `encoding` makes rows of X. Prediction needs no more than that. `converting` learns
the encoding from the table, and keeps or stores the result.
"""
