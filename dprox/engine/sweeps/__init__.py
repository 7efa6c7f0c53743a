"""What one pass computes: the sweep, its riders and their kernels."""
