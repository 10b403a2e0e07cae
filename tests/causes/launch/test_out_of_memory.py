import pytest

from tests.support.logs import first, graded, logged, raised, words


def message(wanted="64.00 MiB", free="20.00 MiB", cached="10.00 MiB", api="CUDA"):
    return (
        f"torch.OutOfMemoryError: {api} out of memory. Tried to allocate {wanted}. GPU 0 has a "
        f"total capacity of 40.00 GiB of which {free} is free. Of the allocated memory 30.00 GiB "
        f"is allocated by PyTorch, and {cached} is reserved by PyTorch but unallocated."
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (message(), "The lines before this error tell which"),
        (message(wanted="96.00 GiB"), "96.0 GiB is larger than the whole GPU"),
        (message(cached="6.00 GiB"), "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"),
        (message(cached="6.00 GiB", api="HIP"), "PYTORCH_HIP_ALLOC_CONF="),
        (message("2.00 GiB", "9.00 GiB", api="HIP"), "--gpu-memory-utilization 0.7"),
        (logged("Found NVIDIA GB10") + message(), "shares the host's RAM"),
        ("[9.1] NVRM: Check failed: Out of memory [NV_ERR_NO_MEMORY]", "utilization 0.7"),
    ],
)
def test_the_numbers_choose_the_remedy(text, expected):
    assert graded(text) == ["error out-of-memory"]
    assert expected in words(first(text))


def test_one_frame_can_tell_the_step():
    making_a_tensor = raised(message(), "torch/utils/_device.py:__torch_function__")
    assert graded(making_a_tensor) == ["error weights-oom"]
    assert graded(raised(message(), "forward")) == ["error out-of-memory"]
