"""The parts of `scripts/make_release_index.py`."""
