"""The examined Python environment, read without importing its packages."""
