import pytest
from hypothesis import HealthCheck, settings

from tests.support import native
from tests.support.clinic import Clinic
from tests.support.index import Index
from tests.support.miniature import Miniature
from tests.support.wheels import Workbench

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


@pytest.fixture(scope="session")
def bench(tmp_path_factory, _compile_cache):
    return Workbench(tmp_path_factory.mktemp("bench"))


@pytest.fixture(scope="session")
def published(bench):
    """By date. 0.9.2 is followed by the transformers that break it."""
    return {
        "2025-04-01": [
            *bench.cuda(),
            bench.torch("2.6.0"),
            bench.torch("2.7.0", new_abi=True),
            bench.pure("transformers", "4.51.3"),
            bench.pure("cowsay", "1.0", script="cowsay"),
        ],
        "2025-04-28": [bench.vllm("0.8.5", "2.6.0")],
        "2025-07-04": [bench.pure("transformers", "4.53.1")],
        "2025-07-08": [bench.vllm("0.9.2", "2.7.0")],
        "2025-07-22": [bench.pure("transformers", "4.53.3")],
        "2026-01-26": [
            bench.pure("transformers", "4.57.6"),
            bench.pure("transformers", "5.0.0"),
            bench.pure("cowsay", "2.0", script="cowsay"),
        ],
    }


@pytest.fixture
def index(published):
    index = Index()
    for date, wheels in published.items():
        index.add(*wheels, date=date)
    yield index
    index.close()


@pytest.fixture
def clinic(tmp_path, index, bench):
    return Clinic(tmp_path, index, bench)
