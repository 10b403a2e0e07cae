"""Locks: their form, how uv resolves them, and where their files come from."""
