"""Block sources and converters."""
