"""Cross-validation: `folds` splits the rows, `trials` fits the splits, `metrics` scores them."""
