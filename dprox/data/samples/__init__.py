"""What is known of the rows: their identifiers, traits and covariates."""
