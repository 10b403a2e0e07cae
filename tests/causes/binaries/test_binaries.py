"""`check` on miniature stacks. Each verdict is set beside what really loading them does."""

import os
import shutil

import pytest

from doctor.engine.diagnose import diagnose
from doctor.remedies.render.rebuild import PackageGoals, package_goals
from doctor.snapshot import store
from tests.support.fake_venv import NEW_ABI_SYMBOL, OLD_ABI_SYMBOL, SUFFIX, TORCH_SYMBOL
from tests.support.native import library
from tests.support.running import doctor


def add_companion(stack, name, path, requires=(), **extension):
    file = stack.extension(path, **extension)
    stack.record(name, "1.0", path.split("/")[0], requires=requires)
    return file


def goals(stack):
    """What `fix` takes the first remedy to ask for."""
    snapshot = store.load(doctor("snapshot", "--python", stack.root).stdout.encode())
    return next(package_goals(diagnose(snapshot).findings[0].remedy))


def test_a_healthy_stack_raises_no_alarm(stack):
    report = stack.check("--strict")
    assert (report.status, report.verdict, report.findings) == (0, "healthy", [])
    assert report.not_checked == {}
    assert stack.really_loads()


def test_a_newer_torch_is_the_cause_and_its_other_victims_are_folded(stack):
    add_companion(stack, "torchvision", "torchvision/_C.so", ["torch==2.6.0"])
    stack.install_torch("2.7.0", symbols=[NEW_ABI_SYMBOL])
    report = stack.check()
    assert not stack.really_loads()
    assert (report.status, report.roots) == (1, ["torch-abi-mismatch"])
    assert [f["id"] for f in report.findings[1:]] == [
        "companion-abi-mismatch",
        "requirement-conflict",
    ]
    for words in (
        "torch 2.6.0",
        "torchCheckFail(",
        OLD_ABI_SYMBOL,
        "old C++ string",
        "an older torch",
    ):
        assert words in report.words
    assert report.commands == f"vllm-doctor fix --python {stack.root}"
    assert goals(stack) == PackageGoals({"torch": "==2.6.0"})


def test_an_older_torch_lacks_the_stable_interface(stack):
    stack.install_vllm(main="_C_stable_libtorch", calls=["torch_from_blob"])
    stack.install_torch("2.5.1")
    report = stack.check()
    assert report.roots == ["torch-abi-mismatch"]
    assert "torch_from_blob" in report.words
    assert "a newer torch" in report.words


def test_another_torch_that_has_every_symbol_is_only_a_conflict(stack):
    stack.install_torch("2.7.0")
    report = stack.check()
    assert stack.really_loads()
    assert (report.status, report.roots) == (0, ["requirement-conflict"])


def test_the_right_torch_in_the_wrong_build_is_reinstalled(stack):
    stack.install_vllm(calls=[NEW_ABI_SYMBOL])
    report = stack.check()
    assert "another build of torch" in report.words
    assert "uses the new (cxx11)" in report.words
    assert goals(stack).afresh == ("torch",)


def test_a_cpu_torch(stack):
    stack.install_torch(cuda=False)
    report = stack.check()
    assert not stack.really_loads()
    assert report.roots == ["torch-cpu-build"]
    assert goals(stack).afresh == ("torch",)


def test_a_cpu_vllm_with_a_cpu_torch_is_healthy_without_a_gpu(stack):
    stack.install_torch(cuda=False)
    stack.install_vllm("0.8.5+cpu")
    library(stack.main_extension, calls=[TORCH_SYMBOL], needs=[stack.site / "torch/lib/libc10.so"])
    assert stack.check(rig="driver-not-loaded").findings == []


@pytest.mark.parametrize(
    ("extension", "rig", "severity"),
    [
        ("_moe_C", "2xa10", "warning"),
        ("vllm_flash_attn/_vllm_fa2_C", "2xa10", "error"),
        ("vllm_flash_attn/_vllm_fa2_C", "t4", "warning"),
    ],
)
def test_severity_follows_use(stack, extension, rig, severity):
    stack.extension(f"vllm/{extension}.abi3.so", calls=[NEW_ABI_SYMBOL])
    stack.record("vllm", "0.8.5", "vllm", requires=["torch==2.6.0"])
    report = stack.check(rig=rig)
    assert (report.roots, report.first["severity"]) == (["torch-abi-mismatch"], severity)


@pytest.mark.parametrize(
    ("name", "path", "severity"),
    [
        ("torchvision", "torchvision/_C.so", "error"),
        ("flash-attn", f"flash_attn/flash_attn_2_cuda{SUFFIX}", "warning"),
        ("torch-scatter", "torch_scatter/_scatter.so", "info"),
    ],
)
def test_a_companion_for_another_torch(stack, name, path, severity):
    file = add_companion(stack, name, path, calls=[NEW_ABI_SYMBOL])
    report = stack.check()
    assert not stack.really_loads(file)
    assert (report.roots, report.first["severity"]) == (["companion-abi-mismatch"], severity)
    assert name in report.words


def test_a_companion_in_an_egg_is_found(stack):
    egg = stack.site / "deep_gemm-2.0.0-py3.egg"
    stack.write(egg / "EGG-INFO/PKG-INFO", "Name: deep_gemm\nVersion: 2.0.0\n")
    stack.write("easy-install.pth", f"./{egg.name}\n")
    stack.extension(egg / f"deep_gemm_cpp{SUFFIX}", calls=[NEW_ABI_SYMBOL])
    assert "deep-gemm 2.0.0" in stack.check().words


def test_healthy_companions_that_look_broken(stack, tmp_path):
    sibling = stack.extension("audio/libaudio.so")
    stack.extension("audio/_audio.so", needs=[sibling])
    stack.extension("audio/libaudio_sox.so", needs=[library(tmp_path / "x/libsox.so.99")])
    stack.extension("audio/libaddon_torch29-cuda.so", calls=[NEW_ABI_SYMBOL])
    stack.extension("audio/_audio.cpython-36m-x86_64-linux-gnu.so", calls=[NEW_ABI_SYMBOL])
    stack.write("audio/libscript.so", "INPUT(libaudio.so)\n")
    stack.record("torchaudio", "2.6.0", "audio")
    assert stack.check().findings == []


@pytest.fixture
def stale_jit(tmp_path):
    versions = {"libnvJitLink.so.12": ["__nvJitLinkComplete_12_1"]}
    return library(tmp_path / "cuda-12.1/libnvJitLink.so.12", versions=versions)


def test_a_stale_library_loses_to_torchs_preload(stack, stale_jit):
    env = {"LD_LIBRARY_PATH": stale_jit.parent}
    assert stack.check(env=env).findings == []
    assert stack.really_loads(env=env)


@pytest.mark.parametrize("variable", ["LD_LIBRARY_PATH", "LD_PRELOAD"])
def test_a_stale_library_that_wins_and_the_remedy_that_mends_it(stack, stale_jit, variable):
    stack.install_torch(preloads=False)
    env = {variable: stale_jit if variable == "LD_PRELOAD" else stale_jit.parent}
    report = stack.check(env=env)
    assert not stack.really_loads(env=env)
    assert report.roots == ["library-shadowing"]
    assert str(stale_jit) in report.words
    assert "__nvJitLinkComplete_12_4" in report.words
    assert report.not_checked["torch-abi-mismatch"] == "torch does not load"
    mended = {**env, **report.first["remedy"]["env"]}
    assert stack.really_loads(env=mended)
    assert stack.check(env=mended).findings == []


def test_a_replacement_that_lacks_nothing_is_only_noted(stack, tmp_path):
    copy = shutil.copy(stack.site / "nvidia/nvjitlink/lib/libnvJitLink.so.12", tmp_path)
    report = stack.check("--strict", env={"LD_PRELOAD": copy})
    assert (report.status, report.first["severity"]) == (0, "info")


def test_torchs_second_attempt_finds_wheels_outside_its_rpath(stack, tmp_path):
    (tmp_path / "other/nvidia").mkdir(parents=True)
    shutil.move(stack.site / "nvidia/cuda_runtime", tmp_path / "other/nvidia")
    stack.forget("nvidia_cuda_runtime_cu12")
    stack.record("nvidia-cuda-runtime-cu12", "12.4", "nvidia", site=tmp_path / "other")
    env = {"PYTHONPATH": tmp_path / "other"}
    assert stack.really_loads(env=env)
    assert [f for f in stack.check(env=env).findings if f["severity"] != "info"] == []


def test_torch_libraries_from_two_builds_are_not_taken_on_trust(stack):
    lib = stack.site / "torch/lib"
    library(
        lib / "libtorch_cuda.so",
        calls=[NEW_ABI_SYMBOL],
        needs=[lib / "libc10.so"],
        source="char pad[99999] = {1};",
    )
    report = stack.check()
    assert not stack.really_loads()
    assert report.roots == ["broken-install"]


def test_a_vllm_for_another_cuda(stack):
    stack.install_vllm(cudart="libcudart.so.9")
    report = stack.check()
    assert not stack.really_loads()
    assert report.roots == ["cuda-runtime-missing"]
    assert "built for CUDA 9, but torch brings CUDA 12" in report.words


@pytest.mark.parametrize("uninstalled", [True, False])
def test_a_lost_nvidia_wheel(stack, uninstalled):
    name = "libcufile.so.77"
    lib = library(stack.site / "nvidia/cufile/lib" / name)
    stack.record("nvidia-cufile", "1.0", "nvidia/cufile")
    library(stack.site / "torch/lib/libtorch_cuda.so", needs=[lib], rpath=lib.parent)
    stack.record("torch", "2.6.0", "torch", requires=["nvidia-cufile==1.0"])
    lib.unlink()
    if uninstalled:
        stack.forget("nvidia_cufile")
    report = stack.check()
    assert (report.roots, len(report.findings)) == (["cuda-runtime-missing"], 2)
    if uninstalled:
        assert goals(stack).wanted == {"torch": "==2.6.0"}
    else:
        assert report.commands.endswith("nvidia-cufile==1.0")


def test_a_wheel_overwritten_by_its_twin_for_another_cuda(stack):
    twin = stack.site / "nvidia/nvjitlink/lib/libnvJitLink.so.12"
    library(twin, versions={"libnvJitLink.so.12": ["other"]}, source="char pad[99999] = {1};")
    stack.record("nvidia-nvjitlink-cu13", "13.0", "nvidia/nvjitlink")
    report = stack.check()
    assert not stack.really_loads()
    assert report.roots == ["library-shadowing"]
    assert "is from nvidia-nvjitlink-cu13" in report.findings[1]["evidence"][0]
    assert report.commands.endswith("--no-deps nvidia-nvjitlink-cu12==12.4")


def test_several_spoilt_wheels_take_one_command(stack):
    for wheel in ("cusparse", "nvjitlink"):
        shutil.rmtree(stack.site / "nvidia" / wheel)
    commands = stack.check().commands
    assert commands.endswith("nvidia-cusparse-cu12==12.4 nvidia-nvjitlink-cu12==12.4")


def test_going_back_to_vllms_torch_restores_what_the_other_overwrote(stack):
    stack.install_torch("2.7.0", symbols=[NEW_ABI_SYMBOL])
    library(stack.site / "nvidia/nccl/lib/libnccl.so.2")
    stack.record("nvidia-nccl-cu12", "2.21", "nvidia/nccl")
    library(stack.site / "nvidia/nccl/lib/libnccl.so.2", source="char pad[99999] = {1};")
    stack.record("nvidia-nccl-cu13", "2.30", "nvidia/nccl")
    assert goals(stack) == PackageGoals({"torch": "==2.6.0"}, ("nvidia-nccl-cu12",))


def test_a_missing_system_library(stack, tmp_path):
    stack.install_vllm(needs=[library(tmp_path / "x/libnuma.so.77")])
    report = stack.check()
    assert report.roots == ["system-library-missing"]
    assert "libnuma.so.77" in report.words


def test_a_missing_driver_library_is_no_abi_finding(stack, tmp_path):
    driver = library(tmp_path / "x/libcuda.so.77", defines=["cuInit"])
    stack.install_vllm(calls=[OLD_ABI_SYMBOL, "cuInit"], needs=[driver])
    assert [f["id"] for f in stack.check(rig="driver-not-loaded").findings] == ["no-gpu-visible"]
    assert "NVML sees the GPUs" in stack.check().words
    stack.install_torch("2.7.0", symbols=[NEW_ABI_SYMBOL])
    assert stack.check(rig="driver-not-loaded").roots == ["torch-abi-mismatch", "no-gpu-visible"]


def test_a_driver_call_that_libcuda_lacks(stack, tmp_path):
    stack.install_vllm(calls=["cuFutureCall"], needs=[library(tmp_path / "x/libcuda.so.1")])
    assert not stack.really_loads()
    assert stack.check().roots == ["driver-too-old"]


def test_glibc_too_old(stack, tmp_path):
    future = library(tmp_path / "x/libm.so.6", versions={"GLIBC_2.9": ["a"], "GLIBC_2.99": ["b"]})
    stack.install_vllm(calls=["a", "b"], needs=[future])
    report = stack.check()
    assert not stack.really_loads()
    assert report.roots == ["glibc-too-old"]
    assert "needs glibc 2.99" in report.words


def test_libstdcxx_too_old_and_a_newer_copy_at_hand(stack, tmp_path):
    newer = library(stack.root / "lib/libstdc++.so.6", versions={"GLIBCXX_3.4.99": ["_ZSt3newv"]})
    stack.install_vllm(calls=["_ZSt3newv"], needs=[newer])
    older = library(tmp_path / "old/libstdc++.so.6", versions={"GLIBCXX_3.4": ["_ZSt3oldv"]})
    env = {"LD_LIBRARY_PATH": older.parent}
    report = stack.check(env=env)
    assert report.roots == ["libstdcxx-too-old"]
    assert not stack.really_loads(env=env)
    assert report.first["remedy"]["env"] == {"LD_PRELOAD": str(newer)}
    assert stack.really_loads(rig=None, env={**env, **report.first["remedy"]["env"]})


@pytest.mark.parametrize("main", ["_C", "_C_stable_libtorch"])
def test_the_required_extension_is_read_from_the_source(stack, main):
    stack.install_vllm(main=main)
    assert stack.check().findings == []
    stack.main_extension.unlink()
    report = stack.check()
    assert report.roots == ["extension-missing"]
    assert f"vllm.{main}\n" in report.words


def test_a_leftover_extension_that_python_prefers_is_the_one_judged(stack):
    stack.extension(f"vllm/_C{SUFFIX}", calls=[NEW_ABI_SYMBOL])
    assert f"vllm/_C{SUFFIX} needs" in stack.check().words


def test_a_torch_for_another_python(stack):
    (stack.site / f"torch/_C{SUFFIX}").rename(
        stack.site / "torch/_C.cpython-37m-x86_64-linux-gnu.so"
    )
    stack.record("torch", "2.6.0", "torch")
    assert stack.check().roots == ["python-unsupported"]


@pytest.mark.parametrize(
    ("path", "package"),
    [
        ("vllm/_C.abi3.so", "vllm"),
        ("torch/lib/libc10.so", "torch"),
        ("nvidia/cusparse/lib/libcusparse.so.12", "nvidia-cusparse-cu12"),
    ],
)
@pytest.mark.parametrize("damage", ["empty", "truncated", "garbage"])
def test_a_damaged_library_is_named_and_the_other_checks_run(stack, path, package, damage):
    if damage == "garbage":
        (stack.site / path).write_bytes(b"<html>403</html>" * 99)
    else:
        os.truncate(stack.site / path, 0 if damage == "empty" else 2000)
    report = stack.check(rig="4xa10")
    assert not stack.really_loads()
    assert report.roots == ["broken-install", "pcie-custom-allreduce"]
    assert path in report.words
    assert f"--no-deps {package}==" in report.commands


@pytest.mark.parametrize(
    ("names", "numpy", "roots"),
    [
        (["core"], "2.2.5", ["numpy-abi"]),
        (["core"], "1.26.4", []),
        (["_core", "core"], "2.2.5", []),
    ],
)
def test_numpy_abi_is_read_from_the_binary(stack, names, numpy, roots):
    strings = ", ".join(f'"numpy.{name}._multiarray_umath"' for name in names)
    library(stack.site / "cv2/cv2.abi3.so", source=f"const char *names[] = {{{strings}}};")
    stack.record("opencv-python-headless", "4.9.0", "cv2")
    stack.package("numpy", numpy)
    assert stack.check().roots == roots
