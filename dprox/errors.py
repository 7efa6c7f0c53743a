"""Errors whose message is meant for the user: the command line prints it without a traceback."""


class DproxError(Exception):
    """A failure with a known cause, which the message names."""


class InputError(DproxError, ValueError):
    """The data, a file or a parameter cannot be used as given.

    Examples
    --------
    >>> import dprox
    >>> dprox.penalties.L1(strength=-1)
    Traceback (most recent call last):
    dprox.errors.InputError: strength must be a number in [0, inf), not -1
    """


class ClusterError(DproxError, RuntimeError):
    """The cluster cannot run the fit."""
