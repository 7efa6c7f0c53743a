"""Losses with a kink: smoothed first, and then finished exactly."""
