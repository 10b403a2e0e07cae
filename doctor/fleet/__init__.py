"""Compare snapshots: one machine over time, or many with each other."""
