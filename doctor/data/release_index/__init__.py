"""What each release of vLLM has. `scripts/make_release_index.py` writes the files.

A set of releases is written as its spans, such as `0.6.0-0.8.5 0.9.1-`. One with no end runs to
the newest release, so a new release changes only the lines that it has to.
"""
