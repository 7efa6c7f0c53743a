"""`dprox export`."""

import csv
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping
from math import isnan
from typing import Any

import numpy as np

from dprox.atomic import replacing
from dprox.cli.models import read_models
from dprox.cli.output import check_out, print_written, spreadsheet_text
from dprox.cli.summary import output_labels
from dprox.data.genotypes.matching import Site
from dprox.data.samples.covariates import column_names
from dprox.errors import InputError
from dprox.models.coefficients import markers, selected
from dprox.models.fitted import Fitted, is_from_first_release

Export = Iterator[list[Any]]  # a header, and then the rows
INTERCEPT = "(intercept)"
# As `variant_names` writes them: the identifier, the counted alleles, and a repeated name's number
_VARIANT = re.compile(r"(?P<id>\S+?)_(?P<alleles>(?:<[^>]*>|[^_<#\s])+)(?P<repeat>#\d+)?")
_BASES = re.compile(r"[ACGT1-4,]+")


def run(arguments: Namespace) -> int:
    check_out(arguments, [arguments.model])
    model, for_plink = read_models(arguments), arguments.format == "plink"
    export, join = (_score_rows, _side_by_side) if for_plink else (_table_rows, _one_after_another)
    if isinstance(model, dict):
        rows = join({trait: export(own) for trait, own in model.items()})
    else:
        rows = export(model)
    with (
        replacing(arguments.out, arguments.overwrite) as draft,
        draft.open("w", encoding="utf-8", newline="") as file,
    ):
        if for_plink:
            file.writelines("\t".join(map(str, row)) + "\n" for row in rows)
        else:
            csv.writer(file).writerows(rows)
    print_written(arguments.out)
    return 0


def _table_rows(model: Fitted) -> Export:
    """With several classes or tasks, each has its own rows; a class's start with its markers."""
    labels, chosen = [spreadsheet_text(label) for label in output_labels(model)], selected(model)
    kind = ["class" if hasattr(model, "classes_") else "task"] if labels else []
    yield ["name", *kind, "value", "effect"]
    for output, value in enumerate(np.atleast_1d(model.intercept_).tolist()):
        yield [INTERCEPT, *labels[output : output + 1], value, ""]
    places = markers(chosen) if kind == ["class"] else np.argwhere(chosen.values)
    for row, output in places.tolist():
        value, effect = chosen.values.item(row, output), chosen.effects.item(row, output)
        name, label = spreadsheet_text(chosen.names[row]), labels[output : output + 1]
        yield [name, *label, value, "" if isnan(effect) else effect]


def _score_rows(model: Fitted) -> Export:
    if not _is_on_genotypes(model):
        raise InputError("--format plink needs a model that was fitted on named genotypes.")
    chosen = selected(model)
    weights = [re.sub(r"\s", "_", f"weight_{label}") for label in output_labels(model)]
    yield ["variant", "allele", *(weights or ["weight"])]
    n_variants = model.n_features_in_ - len(column_names(getattr(model, "covariates_", [])))
    for row in np.argsort(chosen.columns).tolist():
        if (column := chosen.columns[row]) >= n_variants:
            break  # The CSV export has the covariates and the intercept.
        variant = _VARIANT.fullmatch(name := chosen.names[row])
        if variant is None or variant["repeat"]:
            raise InputError(
                f"The selected feature {name!r} has no variant identifier of its own, so PLINK "
                "could not find it. `plink2 --set-all-var-ids` gives each variant one before a fit."
            )
        values = chosen.values[row] * _per_plink_allele(model, column)
        for allele in variant["alleles"].split(","):  # every alternative allele was counted
            yield [variant["id"], allele, *values.tolist()]


def _per_plink_allele(model: Fitted, column: int) -> int:
    """On Y and MT `plink2 --score` counts a call once, which its files store as homozygous."""
    if not hasattr(model, "variant_sites_"):
        return 1
    place = Site(*model.variant_sites_[column].split("\t")).place
    return model.ploidy_ if place and place[0] in ("Y", "MT") else 1


def _is_on_genotypes(model: Fitted) -> bool:
    if not hasattr(model, "feature_names_in_"):
        return False
    if not is_from_first_release(model):
        return hasattr(model, "variant_means_")
    # Release 0.1 did not record it, so the names have to tell.
    found = [_VARIANT.fullmatch(str(name)) for name in model.feature_names_in_]
    is_table = (model.encoding_ or {}).get("kind") == "table"
    return not is_table and all(found) and any(v and _BASES.fullmatch(v["alleles"]) for v in found)


def _one_after_another(exports: Mapping[str, Export]) -> Export:
    """Several traits in one table. Only some of them may have a column of classes."""
    headers = {trait: next(rows) for trait, rows in exports.items()}
    columns = max(headers.values(), key=len)
    yield ["trait", *columns]
    for trait, rows in exports.items():
        for row in rows:
            cells = dict(zip(headers[trait], row, strict=True))
            yield [spreadsheet_text(trait), *(cells.get(column, "") for column in columns)]


def _side_by_side(exports: Mapping[str, Export]) -> Export:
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
