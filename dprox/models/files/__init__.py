"""Model files: `archive` writes and reads one, and `codec` turns its values into JSON."""
