"""One harness for each reader. None imports atheris, so the tests can drive them too.

Each has `MAX_SIZE`, `seeds(folder)`, `mutate(data, random)` and `exercise(data)`, which raises
only if the reader is at fault.
"""
