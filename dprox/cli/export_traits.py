"""The exports of several traits' models, as one table. Each export starts with its header."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from dprox.cli.output import inert

Rows = Iterator[list[Any]]


def one_after_another(exports: Mapping[str, Rows]) -> Rows:
    """Only some traits may have a column of classes."""
    headers = {trait: next(rows) for trait, rows in exports.items()}
    columns = max(headers.values(), key=len)
    yield ["trait", *columns]
    for trait, rows in exports.items():
        for row in rows:
            cells = dict(zip(headers[trait], row, strict=True))
            yield [inert(trait), *(cells.get(column, "") for column in columns)]


def side_by_side(exports: Mapping[str, Rows]) -> Rows:
    """PLINK's weights: a variant has zero for the traits that did not select it."""
    columns: list[str] = []
    weights: dict[tuple[str, str], dict[str, float]] = {}
    for trait, rows in exports.items():
        start = "weight_" + re.sub(r"\s", "_", trait)
        own = [start + name.removeprefix("weight") for name in next(rows)[2:]]
        columns += own
        for variant, allele, *values in rows:
            weights.setdefault((variant, allele), {}).update(zip(own, values, strict=True))
    yield ["variant", "allele", *columns]
    yield from ([*key, *(row.get(name, 0) for name in columns)] for key, row in weights.items())
