"""Writes docker/TARGET/Dockerfile for each target, as `vllm-doctor docker` would.

usage: .venv/bin/python scripts/make_dockerfiles.py
"""

from pathlib import Path

from doctor.analysis.stacks.table import TABLE_ARCH
from doctor.data.targets import NIGHTLY, TARGETS
from doctor.image.dockerfile import Recipe, dockerfile
from doctor.image.stack import BASE_IMAGE, BASE_PYTHON, ImageStack
from doctor.repair.locks.lock import Lock, Pin
from doctor.repair.stacks.shipped import shipped_lock

FOLDER = Path(__file__).parents[1] / "docker"
ANY_NIGHTLY = Lock((Pin("vllm", "0"),))
"""Nothing of a nightly's lock is in its Dockerfile."""

if __name__ == "__main__":
    locks = {name: shipped_lock(name) for name in TARGETS} | {NIGHTLY: ANY_NIGHTLY}
    for name, lock in locks.items():
        (FOLDER / name).mkdir(parents=True, exist_ok=True)
        recipe = Recipe(ImageStack(lock, BASE_PYTHON, TABLE_ARCH, name), BASE_IMAGE)
        (FOLDER / name / "Dockerfile").write_text(dockerfile(recipe))
