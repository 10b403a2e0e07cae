"""Reading torch's preloads from the shapes that its `__init__.py` has had."""

from doctor.collect.native.torch_loading import read_preload_plan

CUBLAS, JIT = ("cublas", "libcublas.so.*[0-9]"), ("nvjitlink", "libnvJitLink.so.*[0-9]")


def test_named_preloads_with_a_condition():
    plan = read_preload_plan(f"""
def _load_global_deps() -> None:
    try:
        load()
# _preload_cuda_deps("retired", "libretired.so.1")
        if "nvidia/cuda_runtime/lib/libcudart.so" not in _maps:
            return
        _preload_cuda_deps{JIT}
    except OSError:
        libs = {dict([CUBLAS])}

other = ("unrelated", "libunrelated.so.1")
""")
    assert plan == ([JIT], "nvidia/cuda_runtime/lib/libcudart.so", False, [CUBLAS])


def test_one_table_for_both_paths():
    plan = read_preload_plan(f"""
def _preload_cuda_deps(
    required=True
) -> None:
    libs = {[CUBLAS, JIT]}

def _load_global_deps() -> None:
    try:
        _preload_cuda_deps(required=False)
    except OSError as error:
        _preload_cuda_deps(error)
""")
    assert plan == ([CUBLAS, JIT], "", True, [CUBLAS, JIT])


def test_a_torch_without_preloads():
    assert read_preload_plan("import os\n") == ([], "", False, [])
