"""Packages that are missing, damaged, hidden or of the wrong version."""
