"""Remedies as typed actions, and their renderers."""
