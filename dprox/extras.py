"""Libraries that only some formats need, and that are installed as extras."""

from importlib import import_module
from types import ModuleType

from dprox.errors import InputError

# By the module that each installs.
EXTRAS = {"aiohttp": "http", "h5py": "h5ad", "pgenlib": "pgen", "s3fs": "s3"}


def import_extra(module: str) -> ModuleType:
    """The module, or an error that says how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:  # it is installed, but broken
            raise
        raise InputError(
            f'this data needs {module}: run `pip install ".[{EXTRAS[module]}]"` in the dprox '
            "checkout, and on any workers"
        ) from error
