"""One fit from start to end: its session, its route, its solver and its checkpoint."""
