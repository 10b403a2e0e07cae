"""Look names and constants up in Python source, without importing it."""
