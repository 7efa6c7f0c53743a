"""What each column of a table will be: an encoding that still lacks its levels and means."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dprox.data.roles import Roles, TargetNames
from dprox.data.tables.converting.columns import find_codes, find_kinds
from dprox.data.tables.derived import DATE_PARTS
from dprox.data.tables.encoding import Encoding, pair_name, part_name
from dprox.data.tables.options import TableOptions
from dprox.data.tables.problems import TableProblems
from dprox.data.tables.readers.base import Table
from dprox.data.text import tidy
from dprox.errors import InputError
from dprox.messages import listing

logger = logging.getLogger(__name__)


class Outline(NamedTuple):
    encoding: Encoding
    declared: set[str]  # the columns that are categorical whatever they hold
    strings: list[str]  # those whose type is text


def outline(
    first: Table,
    tables: Iterable[Table],
    roles: Roles,
    options: TableOptions,
    unused: Collection[str],
) -> Outline:
    """`tables` begin with `first`. `unused` columns are no features unless they are asked for."""
    _require_columns(first, roles, options)
    roles = Roles.of({role: _spelled(first, name) for role, name in roles.by_role.items()})
    dates, asked = (_spelled(first, names) for names in (options.date_parts, options.categorical))
    features = _features(first, roles, options, unused)
    declared = {*asked, *(set(first.categories()).intersection(features).difference(dates))}
    unknown = [name for name in [*features, *roles.targets] if name not in declared]
    kinds = find_kinds(tables, unknown)
    if unknown and kinds.empty == set(unknown) and not declared:
        raise InputError(f"{first.path} has no rows of data.")
    for target in kinds.empty.intersection(roles.targets):
        raise InputError(f"{first.path} has no values of {target!r}.")
    if empty := [name for name in features if name in kinds.empty]:
        logger.warning("Left out the columns without any value: %s.", listing(empty))
    features = [name for name in features if name not in kinds.empty]
    if not features:
        raise InputError(f"{first.path} has no column left to use as a feature.")
    candidates = features if roles.more_targets else [*features, *roles.targets]
    strings = first.strings([name for name in candidates if name not in declared])
    not_numbers = kinds.text | kinds.in_days
    digits = [name for name in strings if name not in not_numbers]
    text = declared | kinds.text | find_codes(kinds, digits, len(strings) < len(candidates))
    if digits := [name for name in digits if name not in text and name != roles.target]:
        message = "The text in %s is read as numbers. If it holds codes, make it a category."
        logger.warning(message, listing(digits))
    # Of several targets none can be text, so true and false are numbers there.
    booleans = [
        t for t in roles.targets if roles.more_targets or first.exact_type(t) == np.dtype(bool)
    ]
    encoding = Encoding(
        **vars(roles),
        numeric=[name for name in features if name not in text],
        levels={name: [] for name in features if name in text},
        text_target=roles.target in text and not booleans,
        missing=options.missing,
        in_days=[name for name in unknown if name in kinds.in_days],
        booleans=[name for name in booleans if name in text],
        min_count=options.min_count,
        decimal_comma=first.notation.decimal_comma,
    )
    encoding = _with_interactions(_with_date_parts(encoding, dates), options.interact, first)
    return Outline(encoding, declared | encoding.levels.keys() - encoding.texts, strings)


def _spelled(table: Table, names: str | Sequence[str]) -> Any:
    if isinstance(names, str):
        return table.spelling(names)
    return (type(names) if isinstance(names, TargetNames) else list)(map(table.spelling, names))


def _require_columns(table: Table, roles: Roles, options: TableOptions) -> None:
    problems = TableProblems()
    listed = (options.columns, options.drop, options.categorical, options.date_parts)
    for name in [*roles.role_columns, *(name for names in listed for name in names)]:
        with problems.catching("absent", name):
            table.spelling(name)
    problems.check()


def _features(
    table: Table, roles: Roles, options: TableOptions, unused: Collection[str]
) -> list[str]:
    """A column of folds, groups or offsets is a feature too if `columns` lists it."""
    chosen, dropped = _spelled(table, options.columns), _spelled(table, options.drop)
    vectors = [*roles.targets, *([] if roles.weight is None else [roles.weight])]
    if len({*vectors}) < len(vectors) or {*vectors} & {*dropped}:
        raise InputError("The target, the weight and the dropped columns must all differ.")
    if leaked := [name for name in roles.targets if name in chosen]:
        raise InputError(f"The target {leaked[0]!r} cannot be a feature too.")
    if chosen:
        return [name for name in dict.fromkeys(chosen) if name not in dropped]
    labels = set(table.index_columns).difference(_spelled(table, options.categorical))
    taken = {*dropped, *roles.role_columns, *labels, *unused}
    return [name for name in table.names if name not in taken]


def _with_date_parts(encoding: Encoding, columns: list[str]) -> Encoding:
    for name in columns:
        if name not in encoding.in_days or name not in encoding.numeric:
            raise InputError(f"--date-parts needs a feature of ISO dates, not {name!r}.")
    parts = {name: list(DATE_PARTS) for name in columns}
    names = [part_name(name, part) for name in parts for part in DATE_PARTS]
    return replace(_with_texts(encoding, names), date_parts=parts)


def _with_interactions(encoding: Encoding, given: Sequence[Any], table: Table) -> Encoding:
    pairs: dict[frozenset[str], list[str]] = {}
    for each in given:
        pair = sorted(_pair(each, encoding, table), key=encoding.levels.__contains__)
        if pair[0] == pair[1] in encoding.levels:
            raise InputError(f"The text column {pair[0]!r} cannot interact with itself.")
        pairs.setdefault(frozenset(pair), pair)
    _require_new([pair_name(*pair) for pair in pairs.values()], encoding)
    crossed = [pair_name(*pair) for pair in pairs.values() if pair[0] in encoding.levels]
    return replace(_with_texts(encoding, crossed), interactions=list(pairs.values()))


def _pair(given: Any, encoding: Encoding, table: Table) -> list[str]:
    """A name may itself hold a colon, so each colon is tried."""
    if isinstance(given, str):
        splits = [[given[:at], given[at + 1 :]] for at, mark in enumerate(given) if mark == ":"]
    else:
        splits = [[*map(str, given)]] if isinstance(given, Sequence) and len(given) == 2 else []
    features = [*encoding.numeric, *encoding.levels]
    spelled = ([table.find(name) or tidy(name) for name in split] for split in splits)
    found = [pair for pair in spelled if all(name in features for name in pair)]
    if len(found) != 1:
        raise InputError(
            f"--interact takes two features as A:B, not {given!r}. There are {listing(features)}."
        )
    return found[0]


def _with_texts(encoding: Encoding, names: list[str]) -> Encoding:
    _require_new(names, encoding)
    return replace(encoding, levels=encoding.levels | {name: [] for name in names})


def _require_new(names: list[str], encoding: Encoding) -> None:
    for name in {*encoding.numeric, *encoding.levels}.intersection(names):
        raise InputError(f"The table has a column {name!r}, the name of a derived one; rename it.")
