"""Errors whose message is meant for the user: the command line prints it without a traceback."""


class DproxError(Exception):
    """A failure with a known cause, which the message names."""


class InputError(DproxError, ValueError):
    """The data, a file or a parameter cannot be used as given."""


class ClusterError(DproxError, RuntimeError):
    """The cluster cannot run the fit."""
