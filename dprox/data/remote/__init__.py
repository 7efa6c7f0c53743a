"""Data at a URL, reached through fsspec."""
