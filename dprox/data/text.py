"""Names and labels: decoding them, and finding one as a user spells it."""

import unicodedata

import numpy as np

from dprox.arrays import Array
from dprox.errors import InputError


def as_text(values: Array, name: str) -> Array:
    """An array of Python strings, of the same shape. Bytes are taken as UTF-8."""
    items = values.ravel().tolist()
    try:
        texts = [item.decode() if isinstance(item, bytes) else str(item) for item in items]
    except UnicodeDecodeError as error:
        raise InputError(f"{name} holds {error.object!r}, which is not UTF-8 text") from None
    return np.array(texts, object).reshape(values.shape)


def tidy(text: str) -> str:
    """Text without the differences that its reader cannot see."""
    return unicodedata.normalize("NFC", text).strip()
