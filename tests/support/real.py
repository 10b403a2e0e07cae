"""Real vLLM installs, built by scripts/build-envs.sh into the folder VLLM_DOCTOR_ENVS names."""

import os
from pathlib import Path

import pytest


def built(name):
    folder = Path(os.environ["VLLM_DOCTOR_ENVS"]).absolute()
    if not (folder / f"{name}.built").exists():
        pytest.skip(f"{name} is not built")
    return folder / name


def site(name):
    return next(built(name).glob("lib/python*/site-packages"))
