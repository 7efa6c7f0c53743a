"""Finding a model's variants among those of another cohort."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.data.genotypes.variants import Variants
from dprox.errors import InputError

_NO_VALUE = (".", "", "0")  # for an identifier, a position, or an allele that nobody has
_CHROMOSOMES = {"23": "X", "24": "Y", "25": "XY", "26": "MT", "M": "MT"}


class Site(NamedTuple):
    id: str
    chromosome: str
    position: str
    counted: str
    other: str

    @property
    def place(self) -> tuple[str, str] | None:
        chromosome = self.chromosome.upper().removeprefix("CHR")
        known = self.position not in _NO_VALUE and chromosome not in _NO_VALUE
        return (_CHROMOSOMES.get(chromosome, chromosome), self.position) if known else None


class Matches(NamedTuple):
    """For each of the model's variants."""

    columns: Array  # its column in the cohort, or -1
    swapped: Array  # whether the cohort counts its other allele
    by_position: Array  # whether it has another identifier there
    conflicts: dict[int, str]  # the cohort's alleles, if it is absent only because they differ


def sites_of(variants: Variants, columns: Array) -> list[Site]:
    return [Site(*fields) for fields in variants.fields[:, columns].T.tolist()]


def match_variants(wanted: Sequence[Site], cohort: Variants) -> Matches:
    """By identifier, or else by position. Either way the two alleles must agree, in some order."""
    ids, positions = {site.id for site in wanted}, {site.position for site in wanted}
    pairs = zip(cohort.fields[0].tolist(), cohort.fields[2].tolist(), strict=True)
    near = np.flatnonzero([label in ids or position in positions for label, position in pairs])
    sites = dict(zip(near.tolist(), sites_of(cohort, near), strict=True))
    index = defaultdict(list)
    for column, site in sites.items():
        for key in _keys(site):
            index[key].append(column)
    count = len(wanted)
    matches = Matches(np.full(count, -1), np.zeros(count, bool), np.zeros(count, bool), {})
    for at, site in enumerate(wanted):
        found = {column: sites[column] for key in _keys(site) for column in index.get(key, ())}
        ranks = {column: rank for column, own in found.items() if (rank := _rank(site, own))}
        if not ranks:
            for own in list(found.values())[:1]:
                matches.conflicts[at] = f"{own.counted}/{own.other}"
            continue
        column, *ties = [column for column, rank in ranks.items() if rank == max(ranks.values())]
        if ties:
            raise InputError(
                f"The data has the variant {site.id} at {site.chromosome}:{site.position} more "
                "than once. `plink2 --rm-dup` removes such copies."
            )
        own = found[column]
        matches.columns[at], matches.by_position[at] = column, not ranks[column][0]
        matches.swapped[at] = not _agree((site.counted, site.other), (own.counted, own.other))
    return matches


def _keys(site: Site) -> list[object]:
    return [key for key in (site.id, site.place) if key is not None and key not in _NO_VALUE]


def _rank(site: Site, own: Site) -> tuple[bool, ...] | None:
    """How well they match; None if they are not the same variant.

    An insertion and a deletion at one position have the same alleles in the other order, so the
    order as it is comes first.
    """
    alleles, others = (site.counted, site.other), (own.counted, own.other)
    if not (_agree(alleles, others) or _agree(alleles, others[::-1])):
        return None
    same_id = site.id == own.id and site.id not in _NO_VALUE
    return same_id, site.place == own.place, alleles == others, set(alleles) == set(others)


def _agree(alleles: tuple[str, str], others: tuple[str, str]) -> bool:
    """PLINK gives no name to an allele that no sample has."""
    return all(
        one in _NO_VALUE or other in _NO_VALUE or one.upper() == other.upper()
        for one, other in zip(alleles, others, strict=True)
    )
