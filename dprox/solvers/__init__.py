"""Iterations, the run loop, working sets and the certificate."""
