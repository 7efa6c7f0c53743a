"""Raw tables, and how their columns become a design matrix."""
