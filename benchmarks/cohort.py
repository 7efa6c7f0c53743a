"""Simulates a cohort with msprime: a bed file for each chromosome, and a table of traits.

A tenth of the variants are causal for each trait. The table's `split` column marks a fifth of the
people as "test", and `unrelated.txt` lists the others.
"""

import argparse
from pathlib import Path

import msprime
import numpy as np
import pandas as pd
from bed_reader import to_bed

CHROMOSOMES, TRAITS, COMPONENTS = 22, 10, 10
COVARIATES = ["age", "sex", *(f"PC{k + 1}" for k in range(COMPONENTS))]
HERITABILITY, PREVALENCE, CAUSAL, LEAST_FREQUENCY = 0.5, 0.125, 0.1, 0.01
BASES_PER_VARIANT = 1000  # about the spacing of imputed common variants


def chromosome(people: int, variants: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Allele counts of common variants, as variants x people, and their positions."""
    ancestry = msprime.sim_ancestry(
        people,
        population_size=10_000,
        sequence_length=variants * BASES_PER_VARIANT,
        recombination_rate=1e-8,
        random_seed=seed,
    )
    trees = msprime.sim_mutations(ancestry, 1e-8, model="binary", random_seed=seed)
    carriers = np.zeros(trees.num_sites)
    for tree in trees.trees():
        for site in tree.sites():
            carriers[site.id] = tree.num_samples(site.mutations[0].node)
    common = np.flatnonzero(np.abs(carriers / (2 * people) - 0.5) < 0.5 - LEAST_FREQUENCY)
    chosen = np.sort(np.random.default_rng(seed).choice(common, variants, replace=False))
    trees = trees.delete_sites(np.setdiff1d(np.arange(trees.num_sites), chosen))
    counts = np.empty((variants, people), np.int8)
    for own, variant in zip(counts, trees.variants(copy=False), strict=True):
        own[:] = variant.genotypes[::2] + variant.genotypes[1::2]
    return counts, trees.sites_position.astype(int) + 1


def genetic_values(counts: np.ndarray, n_traits: int, rng: np.random.Generator) -> np.ndarray:
    values = np.empty((n_traits, counts.shape[1]))
    for own in values:
        causal = counts[rng.random(len(counts)) < CAUSAL].astype(np.float32)
        effects = rng.standard_normal(len(causal)) / np.maximum(causal.std(axis=1), 0.05)
        own[:] = effects.astype(np.float32) @ causal
    return values


def write_cohort(folder: Path, people: int, variants: int, seed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng, ids = np.random.default_rng(seed), [f"p{k}" for k in range(people)]
    genetic = np.zeros((TRAITS + 1, people))
    for number, own in enumerate(np.array_split(np.arange(variants), CHROMOSOMES), 1):
        counts, positions = chromosome(people, len(own), 100 * seed + number)
        genetic += genetic_values(counts, TRAITS + 1, rng)
        properties = {"fid": ids, "iid": ids, "sid": [f"rs{k}" for k in own]}
        properties |= {"chromosome": [str(number)] * len(own), "bp_position": positions}
        properties |= {"allele_1": ["A"] * len(own), "allele_2": ["G"] * len(own)}
        to_bed(folder / f"chr{number}.bed", counts.T, properties)
    table = pd.DataFrame({"FID": ids, "IID": ids})
    table["age"], table["sex"] = rng.integers(40, 70, people), rng.integers(0, 2, people)
    table[COVARIATES[2:]] = rng.standard_normal((people, COMPONENTS)).round(4)
    fixed = 0.02 * table["age"] + 0.6 * table["sex"] + 0.1 * table["PC1"]
    genetic = (genetic - genetic.mean(axis=1)[:, None]) / genetic.std(axis=1)[:, None]
    noise = rng.standard_normal(genetic.shape)
    *traits, liability = (
        np.sqrt(HERITABILITY) * genetic + np.sqrt(1 - HERITABILITY) * noise + fixed.to_numpy()
    )
    for number, trait in enumerate(traits, 1):
        missing = rng.random(people) < 0.03 * (number > 1)
        table[f"trait{number}"] = np.where(missing, np.nan, trait.round(5))
    table["disease"] = (liability > np.quantile(liability, 1 - PREVALENCE)).astype(int)
    table["split"] = rng.choice(["train", "val", "test"], people, p=[0.64, 0.16, 0.2])
    table.to_csv(folder / "traits.tsv", sep="\t", index=False, na_rep="NA")
    kept = table.loc[table["split"] != "test", ["FID", "IID"]]
    kept.to_csv(folder / "unrelated.txt", sep="\t", index=False, header=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--people", type=int, default=50_000)
    parser.add_argument("--variants", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    write_cohort(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
