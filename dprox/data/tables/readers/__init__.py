"""A reader for each format of table. Start at `base`, then `opening`."""
