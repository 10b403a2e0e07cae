import pytest

from tests.support.clinic import Clinic
from tests.support.index import Index
from tests.support.wheels import Workbench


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
