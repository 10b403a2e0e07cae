"""Compiled code that does not load."""
