"""Estimators, paths, cross-validation and model files.

Only `estimators` and `scikit_learn` import scikit-learn up front. It takes longer to load than all
else together, so `path` and the command line do without it.
"""
