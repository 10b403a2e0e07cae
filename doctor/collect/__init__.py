"""Gather facts into a Snapshot. Nothing here judges them."""
