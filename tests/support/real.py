"""Real vLLM installs, built by scripts/build-envs.sh into the folder VLLM_DOCTOR_ENVS names."""

import os
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

# The index, its certificates and uv's cache are the developer's own.
OWN = {
    **{k: v for k, v in os.environ.items() if k.startswith(("UV_", "PIP_", "SSL_", "HOME"))},
    **{k: v for k, v in os.environ.items() if k.upper().endswith("_PROXY")},
    "UV_CACHE_DIR": subprocess.check_output([find_uv_bin(), "cache", "dir"], text=True).strip(),
    "VLLM_NO_USAGE_STATS": "1",
}


def built(name):
    folder = Path(os.environ["VLLM_DOCTOR_ENVS"]).absolute()
    if not (folder / f"{name}.built").exists():
        pytest.skip(f"{name} is not built")
    return folder / name


def site(name):
    return next(built(name).glob("lib/python*/site-packages"))
