import os
import subprocess

import pytest

from tests.support.running import DOCTOR


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def pyz(cache):
    """The one file. Building it fills `cache`, so that a remote check needs no index."""
    path = cache / "vllm-doctor.pyz"
    uv_cache = subprocess.check_output([DOCTOR.with_name("uv"), "cache", "dir"], text=True).strip()
    env = {**os.environ, "XDG_CACHE_HOME": cache, "UV_CACHE_DIR": uv_cache}
    subprocess.run([DOCTOR, "portable", "-o", path], env=env, check=True)
    return path
