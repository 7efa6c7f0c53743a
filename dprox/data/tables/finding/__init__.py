"""Which files a path, a pattern or a URL means, and what kind of table each holds."""
