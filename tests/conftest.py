import pytest
from hypothesis import HealthCheck, settings

from tests.support import native
from tests.support.miniature import Miniature

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _compile_cache(tmp_path_factory):
    native.use_cache(tmp_path_factory.mktemp("compiled"))


@pytest.fixture
def venv(tmp_path):
    """A real venv with nothing in it."""
    return Miniature(tmp_path)


@pytest.fixture
def stack(venv):
    """A real venv with a tiny, healthy vLLM and torch made of real shared objects."""
    venv.install_stack()
    return venv


@pytest.fixture
def rig(tmp_path):
    """Writes a simulated machine: `tests/rigs/README.md` has the lines."""

    def write(*lines, gpus="2x sm 9.0 total 81559 used 1 NVIDIA H100", driver="550.144.03"):
        path = tmp_path / "machine"
        path.write_text("\n".join([f"driver {driver} cuda 12.4", f"gpu {gpus}", *lines, ""]))
        return path

    return write
