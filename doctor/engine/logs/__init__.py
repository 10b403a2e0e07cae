"""Decide which of the errors in a log is its root cause."""
