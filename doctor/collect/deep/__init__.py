"""The probes of `--deep`, which run the examined environment's own code."""
