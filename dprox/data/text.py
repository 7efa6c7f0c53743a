"""Names and labels: decoding them, and finding one as a user spells it."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.errors import InputError

MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "?")  # in lower case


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


def find_name(wanted: str, names: Sequence[Any]) -> Any | None:
    """The one name that is spelled so, or else so but for its case and surrounding spaces."""
    for spell in (str, lambda name: tidy(str(name)).casefold()):
        key = spell(wanted)
        if len(found := [name for name in names if spell(name) == key]) == 1:
            return found[0]
    return None
