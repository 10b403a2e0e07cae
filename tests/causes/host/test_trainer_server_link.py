import pytest

from tests.support.logs import first, graded, raised, words

WAITING = "Server is not up yet. Retrying in 2.0 seconds...\n"
CLIENT = "trl/extras/vllm_client.py"


def test_waiting_counts_only_until_the_server_is_up():
    assert graded(WAITING * 3) == ["warning trainer-server-link"]
    assert graded(WAITING * 3 + "Server is up!\n") == []


@pytest.mark.parametrize(
    ("error", "function", "expected"),
    [
        (
            "ConnectionError: The vLLM server can't be reached at http://gpu7:8001 after 9 s.",
            "check_server",
            "curl --include --location http://gpu7:8001/health",
        ),
        (
            "torch.distributed.DistNetworkError: The client socket has timed out while trying to "
            "connect to (10.0.0.4, 51216).",
            "init_communicator",
            "(trl) and its vLLM server wait for each other at 10.0.0.4:51216",
        ),
        ("RuntimeError: NCCL error: invalid usage", "init_communicator", "different GPUs"),
        ("Exception: Request failed: 404, {}", "generate", "lacks what"),
    ],
)
def test_an_error_in_the_client(error, function, expected):
    finding = first(WAITING + raised(error, f"{CLIENT}:{function}"))
    assert (finding.id, finding.severity.value) == ("trainer-server-link", "error")
    assert expected in words(finding)


def test_the_same_errors_elsewhere_are_not_the_trainers():
    assert graded(raised("DistNetworkError: The client socket has timed out")) == [
        "error nccl-network"
    ]
    assert graded(raised("KeyError: 'ids'", f"{CLIENT}:generate")) == ["error unrecognized-error"]
