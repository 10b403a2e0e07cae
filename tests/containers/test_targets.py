"""One shipped target, really built and run. `scripts/try-images.sh` names it."""

import json
import os
import time

import pytest

from doctor.repair.stacks.shipped import shipped_lock
from tests.support.containers import CA_FILE, Image, build

TARGET = os.environ.get("VLLM_DOCTOR_IMAGE")
pytestmark = pytest.mark.skipif(not TARGET, reason="run by scripts/try-images.sh")

# A machine of its class, and one whose driver is too old.
MACHINES = {
    "cu121": ("3090-r530", "3090-r470"),
    "cu128": ("rtx5090-r570", "3090-r470"),
    "cu130": ("rtx5090", "a100-r535"),
}
COMPATIBLE, TOO_OLD = MACHINES.get(TARGET, ("", ""))
USERS = pytest.mark.parametrize("flags", [(), ("--user=4321:4321", "--passwd=false")])

LOAD = """
import importlib.util, os, torch, vllm
from vllm.platforms import current_platform
name = "vllm._C" if importlib.util.find_spec("vllm._C") else "vllm._C_stable_libtorch"
importlib.import_module(name)
import torch._inductor.runtime.runtime_utils as inductor, vllm.entrypoints.cli.serve, cv2
inductor.cache_dir()
print(os.getuid() > 0, current_platform.is_cuda(), torch.ops._C.rms_norm)
"""
# As Triton does at every first start. Its own module cannot load without a real driver.
C_EXTENSION = r"""
import inspect, pathlib, sys, tempfile
from triton.backends.nvidia import driver
from triton.runtime.build import _build
folder = tempfile.mkdtemp()
source = pathlib.Path(folder, "answer.c")
source.write_text('''
#include <Python.h>
#include "cuda.h"
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "answer"};
PyMODINIT_FUNC PyInit_answer(void) {
    PyObject *made = PyModule_Create(&module);
    const char *name;
    PyModule_AddIntConstant(made, "status", cuGetErrorString(0, &name));
    return made;
}''')
includes = [str(pathlib.Path(driver.__file__).with_name("include"))]
more = {"ccflags": []} if "ccflags" in inspect.signature(_build).parameters else {}
_build("answer", str(source), folder, driver.library_dirs(), includes, driver.libraries, **more)
sys.path.append(folder)
import answer
print(answer.status)
"""
FLASHINFER = """
import torch, tvm_ffi
from flashinfer.jit.sampling import gen_sampling_module
module = gen_sampling_module()
module.build(verbose=False)
print(tvm_ffi.load_module(str(module.jit_library_path)).top_k_mask_logits is not None)
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    started, tag = time.monotonic(), f"localhost/trial:{TARGET}"
    flags = ("--engine=buildah", f"--target={TARGET}", f"--ca-cert={CA_FILE}")
    build(tmp_path_factory.mktemp("context"), tag, *flags)
    print(f"{TARGET} was built in {time.monotonic() - started:.0f} s")
    return Image(tag, tmp_path_factory.mktemp("driver"))


def test_its_size_and_labels(image):
    facts = image.inspect()
    print(f"{TARGET} is {facts['Size'] / 1e9:.2f} GB unpacked")
    assert facts["Size"] <= 12e9
    versions = shipped_lock(TARGET).versions
    assert facts["Labels"]["org.opencontainers.image.version"] == versions["vllm"]
    assert facts["Labels"]["vllm-doctor.torch"] == versions["torch"]


@USERS
def test_the_extension_loads(image, flags):
    said = image.run("python", "-c", LOAD, rig=COMPATIBLE, flags=flags).stdout
    assert said.endswith("True True _C.rms_norm\n")


@USERS
def test_the_doctor_finds_nothing(image, flags):
    report = json.loads(
        image.run("vllm-doctor", "--format=json", rig=COMPATIBLE, flags=flags).stdout
    )
    assert (report["verdict"], report["findings"]) == ("healthy", [])


@USERS
def test_triton_compiles_a_c_extension(image, flags):
    # 100 is the simulated driver's answer to every call.
    assert image.run("python", "-c", C_EXTENSION, rig=COMPATIBLE, flags=flags).stdout.endswith(
        "100\n"
    )


def test_flashinfer_compiles_its_sampler_where_the_stack_has_it(image):
    if "flashinfer-python" not in shipped_lock(TARGET).versions:
        image.run("sh", "-c", "! command -v nvcc")
        return
    flags = ("--env=FLASHINFER_CUDA_ARCH_LIST=12.0a",)
    assert image.run("python", "-c", FLASHINFER, rig=COMPATIBLE, flags=flags).stdout.endswith(
        "True\n"
    )


def test_no_cuda_library_is_outside_the_wheels(image):
    names = "lib(cudart|cublas|cudnn|nccl|nvrtc|cusparse|cufft|curand|nvJitLink).*[.]so.*"
    find = ("find", "/", "-xdev", "-type", "f", "-regextype", "egrep", "-regex", f".*/{names}")
    found = image.run(*find, rig=None, flags=["--user=0"]).stdout.split()
    assert found
    assert [path for path in found if not path.startswith("/opt/venv/")] == []


def test_a_driver_that_is_too_old_is_explained(image):
    result = image.run("some/model", rig=TOO_OLD, expect=1)
    print(result.stderr)
    assert "error: driver-too-old" in result.words
    assert "vLLM was not started" in result.words
    assert "Traceback" not in result.words


def test_on_a_machine_of_its_class_vllm_takes_over(image):
    result = image.run("some/model", "--no-such-flag", rig=COMPATIBLE, expect=2)
    assert "no problems found; starting vLLM" in result.words
    assert "unrecognized arguments: --no-such-flag" in result.words


def test_more_can_be_installed_but_no_other_torch(image):
    script = "uv pip install cowsay && python -c 'import cowsay' && ! uv pip install torch==2.5.1"
    result = image.run("sh", "-c", script, flags=["--network=host"])
    assert "unsatisfiable" in result.words
