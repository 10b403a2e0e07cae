"""Run one harness under atheris: `python -m fuzz.engine READER CORPUS [libFuzzer's flags]`."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path
from random import Random

import atheris

_PLAIN_MUTATIONS = 0.3


def main(reader: str, corpus: str, *flags: str) -> None:
    with atheris.instrument_imports(include=["doctor"], enable_loader_override=False):
        harness = import_module(f"fuzz.readers.{reader}")
    with tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(harness.seeds(Path(folder))):
            Path(corpus, f"seed-{number}").write_bytes(seed)

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        random = Random(seed)
        if random.random() < _PLAIN_MUTATIONS:
            return bytes(atheris.Mutate(data, max_size))
        return bytes(harness.mutate(data, random)[:max_size])

    arguments = [sys.argv[0], corpus, f"-max_len={harness.MAX_SIZE}", *flags]
    atheris.Setup(arguments, harness.exercise, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
