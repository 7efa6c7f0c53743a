"""Warnings in scikit-learn's categories, which load only when there is one to give."""

import warnings


def warn(category: str, message: str, stacklevel: int) -> None:
    from sklearn import exceptions

    warnings.warn(message, getattr(exceptions, category), stacklevel=stacklevel + 1)
