"""Give saved inputs to a harness, without atheris: `python -m fuzz.replay READER FILE...`."""

import sys
from importlib import import_module
from pathlib import Path


def main(reader: str, *files: str) -> None:
    harness = import_module(f"fuzz.readers.{reader}")
    for file in files:
        harness.exercise(Path(file).read_bytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
