"""PLINK sets and VCF Zarr, with their phenotypes."""
