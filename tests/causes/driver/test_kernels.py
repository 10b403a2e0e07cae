"""Reading GPU code from shared objects, and judging it against a GPU and a driver."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doctor.analysis.kernel_fit import KernelStack, machine_code_runs, obstacles, ptx_runs
from doctor.binaries.elf import ElfError
from doctor.binaries.fatbin import read_fat_binaries
from doctor.collect.native.kernels import read_kernel_file
from doctor.engine.diagnose import diagnose
from doctor.snapshot.kernels import KernelFile, KernelSet, Ptx
from doctor.snapshot.machine import Driver
from doctor.snapshot.runtime import LaunchOrigin
from tests.support.fat import fat_binary, section
from tests.support.native import library
from tests.support.snapshots import first, found, gpus, host, machine

R580 = Driver("580.95.05", (13, 0))


def kernels(count, machine_code="", ptx=None, version=(9, 2)):
    return KernelSet(count, tuple(machine_code.split()), (Ptx(ptx, version),) if ptx else ())


def file(module, *sets, package="vllm"):
    return KernelFile(package, f"/site-packages/{package}/{module}.abi3.so", sets)


def verdict(files, gpu, driver=(13, 0)):
    return [(o.kind, o.fatal) for o in obstacles(KernelStack(12, files), driver, gpu)]


CORE = file("_C", kernels(40, "75 80 86 90 100 120"))
FA2 = file("_vllm_fa2_C", kernels(76, "80", "80"))


def test_fat_binaries_are_read_and_grouped(tmp_path):
    general = fat_binary("80", "100f", "90a", "80 ptx 8.4")
    path = library(
        tmp_path / "a.so", source=section(general + bytes(8) + general + fat_binary("90a"))
    )
    assert read_kernel_file("vllm", str(path)).sets == (
        kernels(2, "80 90a 100f", "80", (8, 4)),
        kernels(1, "90a"),
    )
    assert read_fat_binaries(str(library(tmp_path / "plain.so"))) == []


@given(st.integers(0, 150), st.binary(min_size=1, max_size=9))
def test_damaged_gpu_code_is_an_error_or_an_answer(tmp_path, offset, damage):
    code = fat_binary("80", "80 ptx 8.4")
    path = library(tmp_path / "a.so", source=section(code))
    data = path.read_bytes()
    start = data.index(code) + offset
    path.write_bytes(data[:start] + damage + data[start + len(damage) :])
    try:
        assert len(read_fat_binaries(str(path))) <= 1
    except ElfError as error:
        reason = error.reason
        assert "GPU code is corrupt" in reason


@pytest.mark.parametrize(
    ("arch", "gpu", "as_machine_code", "as_ptx"),
    [
        ("80", (8, 6), True, True),
        ("86", (8, 0), False, False),
        ("80", (9, 0), False, True),
        ("90a", (9, 0), True, True),
        ("90a", (10, 0), False, False),
        ("100a", (10, 3), False, False),
        ("100f", (10, 3), True, True),
        ("100f", (12, 0), False, False),
        ("120", (12, 1), True, True),
        ("120a", (12, 1), False, False),
        ("87", (8, 9), False, True),
        ("101", (11, 0), True, True),
    ],
)
def test_what_runs_where(arch, gpu, as_machine_code, as_ptx):
    assert (machine_code_runs(arch, gpu), ptx_runs(arch, gpu)) == (as_machine_code, as_ptx)


@pytest.mark.parametrize(
    ("gpu", "driver", "expected"),
    [
        ((7, 0), (13, 0), [("no-kernels", True)]),
        ((7, 5), (13, 0), []),
        ((8, 6), (13, 0), []),
        ((9, 0), (13, 0), [("newer-ptx", False)]),
        ((12, 0), (13, 0), [("newer-ptx", True)]),
        ((12, 0), (13, 2), []),
        ((12, 0), None, []),
        ((8, 6), (11, 4), [("old-driver", True)]),
    ],
)
def test_a_file_counts_only_where_it_is_used(gpu, driver, expected):
    assert verdict([CORE, FA2], gpu, driver) == expected


def test_a_stray_entry_proves_nothing():
    core = file("_C", kernels(20, "70 80 90"), kernels(1, "52", "52", (8, 4)))
    assert verdict([core], (12, 0)) == [("no-kernels", True)]
    assert verdict([core], (5, 2)) == [("no-kernels", True)]
    core = file("_C", kernels(20, "80 90"), kernels(3, "75", "75"))
    assert verdict([core], (9, 0)) == []


def test_special_kernels_neither_stand_in_for_the_general_ones_nor_are_missed():
    core = file("_C", kernels(6, "70 80 90"), kernels(30, "120a"))
    assert verdict([core], (12, 0)) == [("no-kernels", True)]
    assert verdict([core], (8, 0)) == []


def test_ptx_beyond_the_table_is_not_guessed_at():
    future = (file("_C", kernels(9, "80", "80", (9, 9))),)
    facts = {"kernel_files": future, "gpus": gpus((9, 0))}
    assert found(machine(driver=R580, **facts)) == ["error ptx-too-new"]
    report = diagnose(machine(driver=Driver("640.1", (13, 9)), **facts))
    assert (report.findings, [gap.id for gap in report.not_checked]) == ((), ["ptx-too-new"])


def test_another_attention_backend_makes_it_a_warning():
    facts = {"kernel_files": (CORE, FA2), "gpus": gpus((12, 0)), "driver": R580}
    assert found(machine(**facts)) == ["error ptx-too-new"]
    chosen = LaunchOrigin(pid=9, attention_backend="FLASHINFER")
    assert found(machine(launch=chosen, **facts)) == ["warning ptx-too-new"]


def test_a_display_card_need_only_be_hidden():
    behind = machine(kernel_files=(CORE,), gpus=gpus((8, 6), (6, 1)))
    ahead = machine(kernel_files=(CORE,), gpus=gpus((6, 1), (8, 6)))
    assert found(behind) == ["warning gpu-arch-unsupported"]
    assert found(ahead) == ["error gpu-arch-unsupported"]
    env = first(ahead).remedy.env
    assert found(machine(kernel_files=(CORE,), gpus=gpus((6, 1), (8, 6)), env=env)) == []


@pytest.mark.parametrize(
    ("rig", "graded"),
    [("2xa10", []), ("v100", ["error gpu-arch-unsupported"]), ("rtx5090", ["error ptx-too-new"])],
)
def test_from_the_files_to_the_report(stack, rig, graded):
    stack.install_vllm(source=section(fat_binary("80", "80 ptx 9.2")))
    assert stack.check(rig=rig).graded == graded


def test_unreadable_gpu_code_is_not_a_pass(stack):
    stack.install_vllm(source=section(b"a format of the future"))
    report = stack.check()
    assert report.findings == []
    assert "newer format" in report.not_checked["gpu-arch-unsupported"]


def test_arm_is_judged_like_x86():
    facts = {"kernel_files": (CORE, FA2), "gpus": gpus((12, 1)), "driver": R580}
    assert found(machine(host=host(machine="aarch64"), **facts)) == ["error ptx-too-new"]


def test_one_general_fat_binary_counts_if_a_sibling_has_the_same_gpus():
    whole_list = "75 80 86 90 100 120"
    nearly_empty = file("_C", kernels(20, "80 90 120f"), kernels(1, whole_list))
    stable = file("_C_stable_libtorch", kernels(30, whole_list))
    assert verdict([nearly_empty, stable], (7, 5)) == []
    assert verdict([nearly_empty], (7, 5)) == [("no-kernels", True)]


@pytest.mark.parametrize(("by_default", "fatal"), [(True, [True]), (False, [])])
def test_xformers_is_vital_only_where_it_is_the_default(by_default, fatal):
    stack = KernelStack(12, [file("_C", kernels(9, "75 80"), package="xformers")], True, by_default)
    assert [obstacle.fatal for obstacle in obstacles(stack, (12, 8), (7, 0))] == fatal
