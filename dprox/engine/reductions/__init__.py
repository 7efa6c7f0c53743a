"""What one pass computes: reductions over tiles, and the sweep that feeds them."""
