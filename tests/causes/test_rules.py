"""Rules and remedies on hand-written snapshots."""

import pytest
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from doctor.analysis.gpus import visible_gpus
from doctor.data.drift import KNOWN_DRIFT
from doctor.data.source_traits import NEEDS_TORCHCODEC, READS_EXTENDED_SPECIAL_TOKENS, SOURCE_TRAITS
from doctor.engine.diagnose import diagnose
from doctor.remedies.render.container import render_for_container
from doctor.report import shell
from doctor.snapshot.fact import absent
from doctor.snapshot.linkage import Binary, Library, Linkage, MissingSymbol
from doctor.snapshot.machine import Driver, Host, PeerLink, Toolkit
from doctor.snapshot.packages import TorchBuild, VllmBuild
from doctor.snapshot.python import ChosenPython, VllmImports
from tests.support.snapshots import SITE, commands, dist, first, found, gpus, interpreter, machine

UV = "uv pip install --python /srv/venv/bin/python"
FIX = "vllm-doctor fix --python /srv/venv"
CU130 = TorchBuild("2.6.0+cu130", "cuda", (13, 0))


def vllm(*requires, version="0.8.5", **fields):
    return dist("vllm", version, "torch==2.6.0", *requires, **fields)


def for_an_image(snapshot):
    """The first remedy as lines of a Dockerfile, where pip or uv carries it out."""
    rendered = render_for_container(first(snapshot).remedy, snapshot, incompatible=False)
    return [shell.line(command) for command in rendered.commands]


@pytest.mark.parametrize(
    ("packages", "expected"),
    [
        ([vllm("fastapi")], ["error requirement-conflict"]),
        ([vllm("ray")], ["warning requirement-conflict"]),
        ([vllm("ray>=2"), dist("ray", "1.9")], ["warning requirement-conflict"]),
        ([vllm("ray>=2"), dist("ray", "3.0.0.dev0")], []),
        ([vllm("Ray_X==2"), dist("ray-x", "2+local")], []),
        ([vllm("ray>=2"), dist("ray", "nightly")], []),
        ([vllm('ray; python_version < "3.9"', 'ray; extra == "all"')], []),
        ([vllm("ray[c_graph]"), dist("ray", "2", 'cupy; extra == "c-graph"')],
         ["warning requirement-conflict"]),
        ([vllm("ray"), dist("ray", "2", 'cupy; extra == "cgraph"', "vllm")], []),
        ([dist("transformers", "4.51.3", "tokenizers<0.22"), dist("tokenizers", "0.22")],
         ["error requirement-conflict"]),
        ([dist("unrelated", "1", "torch==1.0", "absent")], []),
        ([vllm("transformers>=5.16", version="0.35.0")], ["error transformers-too-old"]),
        ([dist("transformers", "4.45.0")], ["warning transformers-too-old"]),
        ([dist("transformers", "4.57.6")], []),
        ([dist("transformers", "5.0.0rc1")], ["error transformers-too-new"]),
        ([vllm("transformers<5", version="0.11.2"), dist("transformers", "5.2")],
         ["error transformers-too-new"]),
        ([vllm("transformers<5", version="0.16.0"), dist("transformers", "5.2")],
         ["warning transformers-too-new"]),
        ([vllm("transformers", version="0.9.2"), dist("transformers", "4.54.0")],
         ["error transformers-too-new"]),
        ([vllm("transformers", version="0.10.0"), dist("transformers", "4.54.0")], []),
        ([vllm(requires_python=">=3.9,<3.12")], ["error python-unsupported"]),
        ([vllm(requires_python=">=3.9,<3.13")], []),
        ([dist("flashinfer-python", "0.5.3"), dist("flashinfer-cubin", "0.6.0")],
         ["warning companion-abi-mismatch"]),
        ([dist("flashinfer-python", "0.5.3"), dist("flashinfer-jit-cache", "0.5.3+cu129")], []),
        ([dist("torch", "2.6.0"), dist("torch", "2.5.1")], ["warning broken-install"]),
        ([dist("torch", "2.6.0"), dist("torch", "2.5.1", site="/usr/lib/python3")], []),
    ],
)  # fmt: skip
def test_packages(packages, expected):
    assert found(machine(*packages)) == expected


@pytest.mark.parametrize(
    ("fastapi", "metrics", "expected"),
    [
        ("0.137.0", "7.1.0", ["error dependency-drift"]),
        ("0.136.3", "7.1.0", []),
        ("0.141", "8.0.1", []),
    ],
)
def test_drift_that_needs_two_packages(fastapi, metrics, expected):
    name = "prometheus-fastapi-instrumentator"
    snapshot = machine(vllm("fastapi", name), dist("fastapi", fastapi), dist(name, metrics))
    assert found(snapshot) == expected


def test_a_release_that_never_imports_the_instrumentator_is_spared():
    name = "prometheus-fastapi-instrumentator"
    packages = vllm("fastapi", name, version="0.8.2"), dist("fastapi", "0.137"), dist(name, "7.1")
    assert found(machine(*packages)) == []


@pytest.mark.parametrize(("version", "reads"), [("0.8.5", False), ("0.99.dev1+g1234", True)])
def test_the_installed_source_outranks_the_version(version, reads):
    build = VllmBuild(f"{SITE}/vllm", traits={READS_EXTENDED_SPECIAL_TOKENS: reads})
    snapshot = machine(
        vllm("transformers", version=version), dist("transformers", "5.3"), vllm=build
    )
    assert found(snapshot) == ["error transformers-too-new"] * reads


def test_upgrading_transformers_stops_short_of_the_known_break():
    snapshot = machine(dist("transformers", "4.45.0"))
    assert for_an_image(snapshot) == [f"{UV} vllm==0.8.5 'transformers>=4.51.1,<5'"]


@pytest.mark.parametrize("drift", KNOWN_DRIFT, ids=lambda drift: drift.package + drift.broken)
def test_each_bound_excludes_what_it_mends(drift):
    (broken,) = SpecifierSet(drift.broken)
    assert not SpecifierSet(drift.bound).contains(broken.version, prereleases=True)
    assert drift.trait in (None, *SOURCE_TRAITS)
    assert drift.vllm or drift.only_with or not drift.certain


def test_moving_a_dependency_of_transformers_keeps_transformers_short_of_the_break():
    packages = vllm("transformers", "tokenizers>=0.21"), dist("tokenizers", "0.20")
    snapshot = machine(*packages, dist("transformers", "4.45", "tokenizers<0.21"))
    assert for_an_image(snapshot) == [f"{UV} vllm==0.8.5 'tokenizers>=0.21' 'transformers<5'"]


def test_many_missing_packages_take_a_short_command():
    snapshot = machine(vllm("a", "b[x]", "c", "d"))
    assert (commands(snapshot), for_an_image(snapshot)) == ([FIX], [f"{UV} vllm==0.8.5"])


def test_a_source_build_that_does_not_ask_for_torch_still_needs_it():
    facts = {"torch": absent("gone"), "linkage": absent("gone")}
    assert found(machine(distributions=(dist("vllm", "0.9.dev1"),), **facts)) == [
        "error broken-install"
    ]
    assert found(machine(distributions=(vllm(),), **facts)) == ["error requirement-conflict"]


def test_a_missing_transformers_is_installed_short_of_the_break():
    snapshot = machine(distributions=(vllm("transformers"), dist("torch", "2.6.0")))
    assert for_an_image(snapshot) == [f"{UV} vllm==0.8.5 'transformers<5'"]


OLD = dist("transformers", "4.45.0")


def test_remedies_use_the_installer_that_the_environment_has():
    pip = "/srv/venv/bin/python -m pip install"
    assert for_an_image(machine(OLD, dist("pip", "24.0")))[0].startswith(f"{pip} vllm==0.8.5")
    by_uv = ChosenPython("/srv/venv/bin/python", "", "/srv/venv", "venv", made_by_uv=True)
    assert for_an_image(machine(OLD, dist("pip", "24.0"), target=by_uv))[0].startswith(UV)
    user = interpreter("system", user_site=SITE)
    assert for_an_image(machine(OLD, dist("pip", "24.0"), interpreter=user))[0].startswith(
        f"{pip} --user"
    )


@pytest.mark.parametrize(
    "snapshot",
    [
        machine(OLD, interpreter=interpreter("system", externally_managed=True)),
        machine(dist("transformers", "4.45.0", installer="conda")),
    ],
)
def test_what_another_package_manager_owns_is_left_alone(snapshot):
    assert commands(snapshot)[0] == for_an_image(snapshot)[0] == f"{FIX} --dest ~/vllm-env"


@pytest.mark.parametrize("fields", [{"version": "0.8.5+cu118"}, {"origin": "editable"}])
def test_a_local_vllm_is_never_asked_of_an_index(fields):
    assert "vllm==" not in for_an_image(machine(vllm("transformers>=4.51", **fields), OLD))[0]


def test_torch_comes_from_the_index_of_vllms_cuda():
    snapshot = machine(
        vllm(version="0.8.5+cu118"),
        dist("torch", "2.7.0"),
        torch=TorchBuild("2.7.0", "cuda", (12, 6)),
    )
    assert commands(snapshot) == [f"{UV} --torch-backend cu118 torch==2.6.0"]


def lacking(package, symbol, library=None):
    path, role = f"{SITE}/{package}/_C.so", "vllm" if package == "vllm" else "companion"
    missing = MissingSymbol(symbol, symbol, path, library=library)
    return Binary(path, package, role, missing_symbols=(missing,))


def with_torch(version, *binaries, libraries=()):
    packages = dist("torch", version), dist("torchvision", "0.21"), dist("xformers", "0.0.29")
    torch = TorchBuild(version, "cuda", (12, 4))
    return machine(*packages, torch=torch, linkage=Linkage(binaries, libraries))


def test_the_cuda_runtime_of_a_wrong_torch_is_no_cause_of_its_own():
    path = f"{SITE}/nvidia/cuda_runtime/lib/libcudart.so.12"
    runtime = (Library("libcudart.so.12", path, "RPATH", "nvidia-cuda-runtime-cu12"),)
    binaries = lacking("vllm", "c10::f()"), lacking("xformers", "cudaNew", path)
    snapshot = with_torch("2.5.1", *binaries, libraries=runtime)
    assert "library-shadowing < torch-abi-mismatch" in found(snapshot)
    assert len({finding.instructions.commands for finding in diagnose(snapshot).findings}) == 1
    assert "warning library-shadowing" in found(with_torch("2.6.0", *binaries, libraries=runtime))


def test_a_wrong_torch_that_spares_vllm_is_still_one_cause():
    binaries = lacking("torchvision", "c10::f()"), lacking("xformers", "c10::f()")
    assert found(with_torch("2.7.0", *binaries)) == [
        "error companion-abi-mismatch",
        "companion-abi-mismatch < companion-abi-mismatch",
        "requirement-conflict < companion-abi-mismatch",
    ]
    assert found(with_torch("2.6.0", *binaries))[1] == "warning companion-abi-mismatch"


@pytest.mark.parametrize(
    ("version", "expected"),
    [("4.50", ["warning transformers-too-old"]), ("4.55", []),
     ("4.57", ["warning transformers-too-new"])],
)  # fmt: skip
def test_every_line_that_names_a_package_counts(version, expected):
    lines = "transformers>=4.51", 'transformers<4.56; sys_platform == "linux"'
    assert found(machine(vllm(*lines), dist("transformers", version))) == expected


@pytest.mark.parametrize(
    ("version", "pin", "torch", "module", "aborts"),
    [
        ("0.10.2", "2.8.0", "2.9.1", "_C", True),
        ("0.15.1", "2.9.1", "2.8.0+cu128", "_C", True),
        ("0.15.1", "2.9.1", "2.10.0", "_C", False),
        ("0.10.2", "2.8.0", "2.7.1", "_C", False),
        ("0.10.3.dev1", "2.8.0", "2.9.1", "_C", False),
        ("0.15.1", "2.9.1", "2.8.0", "_C_stable_libtorch", False),
    ],
)
def test_an_extension_that_links_can_still_abort(version, pin, torch, module, aborts):
    snapshot = machine(
        dist("vllm", version, f"torch=={pin}", "torchvision==1"),
        dist("torchvision", "2"),
        dist("torch", torch),
        torch=TorchBuild(torch, "cuda", (12, 4)),
        vllm=VllmBuild(f"{SITE}/vllm", (module,), (f"{module}.abi3.so",)),
        linkage=Linkage((Binary(f"{SITE}/vllm/{module}.abi3.so", "vllm", "vllm"),)),
    )
    error = ["error torch-abi-mismatch", *["requirement-conflict < torch-abi-mismatch"] * 2]
    assert found(snapshot) == (error if aborts else ["warning requirement-conflict"] * 2)


CORE = Binary(f"{SITE}/torchcodec/libtorchcodec_core7.so", "torchcodec", "companion")
UNFIT_CORE = replace(CORE, missing_symbols=(MissingSymbol("c10::f()", "c10::f()", CORE.path),))


@pytest.mark.parametrize(
    ("stops", "version", "cores", "expected"),
    [
        (True, "0.15.0", (), ["error system-library-missing"]),
        (True, "0.15.0", (CORE,), []),
        (True, "0.16.0", (), []),
        (False, "0.15.0", (), []),
        (True, "0.15.0", (UNFIT_CORE,), ["error companion-abi-mismatch"]),
        (False, "0.15.0", (UNFIT_CORE,), ["warning companion-abi-mismatch"]),
    ],
)
def test_torchcodec_is_vital_only_where_its_failure_stops_vllm(stops, version, cores, expected):
    build = VllmBuild(f"{SITE}/vllm", traits={NEEDS_TORCHCODEC: stops})
    snapshot = machine(dist("torchcodec", version), vllm=build, linkage=Linkage(cores))
    assert found(snapshot) == expected


def test_a_user_site_package_is_ignored_not_uninstalled():
    behind, front = dist("transformers", "4.51.3"), dist("transformers", "4.45.0", site="/u")
    snapshot = machine(front, behind, interpreter=interpreter("conda", user_site="/u"))
    assert first(snapshot).remedy.env == {"PYTHONNOUSERSITE": "1"}


def without_vllm(**facts):
    gone = {"vllm": absent("none"), "torch": absent("none"), "linkage": absent("none")}
    defaults = {"distributions": (dist("pip", "24"),), "vllm_imports": VllmImports(None, None)}
    return machine(**{**gone, **defaults, **facts})


@pytest.mark.parametrize(
    ("python", "elsewhere"),
    [
        (interpreter(), False),
        (interpreter("conda"), False),
        (interpreter("conda", is_conda_base=True), True),
        (interpreter("conda", version="3.8.18"), True),
        (interpreter("system"), True),
        (interpreter(version="3.8.18"), False),
    ],
)
def test_vllm_missing_has_a_remedy_for_each_kind(python, elsewhere):
    snapshot = without_vllm(interpreter=python)
    assert found(snapshot) == ["error vllm-missing"]
    assert commands(snapshot)[0] == f"{FIX} --vllm 0.19.1" + " --dest ~/vllm-env" * elsewhere


@pytest.mark.parametrize(
    ("cuda", "capability", "release"),
    [((12, 2), (8, 0), "0.19.1"), ((12, 8), (12, 0), "0.11.2"), ((13, 0), (7, 0), "0.19.1"),
     ((13, 0), (9, 0), "0.34.0")],
)  # fmt: skip
def test_the_release_offered_suits_the_machine(cuda, capability, release):
    snapshot = without_vllm(driver=Driver("999.1", cuda), gpus=gpus(capability))
    assert commands(snapshot) == [f"{FIX} --vllm {release}"]


@pytest.mark.parametrize(
    ("driver", "too_old"),
    [(Driver("575.51", (12, 9)), True), (Driver("580.65", (13, 0)), False),
     (Driver("570.1"), True), (Driver("580.65"), False)],
)  # fmt: skip
def test_only_the_drivers_major_version_counts(driver, too_old):
    newer_minor = TorchBuild("2.6.0+cu132", "cuda", (13, 2))
    assert found(machine(driver=driver, torch=newer_minor)) == ["error driver-too-old"] * too_old


def test_vllms_own_runtime_counts_too():
    extension = Binary(f"{SITE}/vllm/_C.abi3.so", "vllm", "vllm", ("libcudart.so.13",))
    assert "vLLM 0.8.5 needs CUDA 13" in first(machine(linkage=Linkage((extension,)))).title


def test_forward_compatibility_is_not_called_too_old():
    linkage = Linkage((), (Library("libcuda.so.1", "/compat/libcuda.so.580.65.06", ""),))
    report = diagnose(machine(torch=CU130, linkage=linkage))
    assert (report.findings, [gap.id for gap in report.not_checked]) == ((), ["driver-too-old"])


@pytest.mark.parametrize(
    ("selection", "indices"),
    [("2,1", [2, 1]), ("0,2,-1,1", [0, 2]), ("0, 9,1", [0]), ("", []), ("all", []),
     ("GPU-3bc,GPU-0bc00000-1111", [3, 0]), ("GPU-", [])],
)  # fmt: skip
def test_cuda_visible_devices(selection, indices):
    snapshot = machine(gpus=gpus(*[(8, 6)] * 4), env={"CUDA_VISIBLE_DEVICES": selection})
    assert [gpu.index for gpu in visible_gpus(snapshot)] == indices


def test_cards_bridged_in_pairs_count_as_pcie():
    links = tuple(PeerLink(a, b, a // 2 == b // 2) for a in range(4) for b in range(a + 1, 4))
    finding = first(machine(gpus=gpus(*[(8, 6)] * 4), peer_links=links))
    assert finding.evidence[0].startswith("4 of 6 GPU pairs")


@pytest.mark.parametrize(
    ("host", "words"),
    [(Host("Linux", container="Docker"), "--gpus all"), (Host("Linux", wsl=True), "in Windows"),
     (Host("Linux", container="Kubernetes"), "nvidia.com/gpu"), (Host("Linux"), "nvidia-smi")],
)  # fmt: skip
def test_no_gpu_is_worded_for_the_host(host, words):
    assert words in first(machine(gpus=absent("no driver"), host=host)).instructions.summary


@pytest.mark.parametrize(
    ("version", "expected"), [("0.8.5", ["error torch-cpu-build"]), ("0.8.5+cpu", [])]
)
def test_a_cpu_torch_is_judged_by_vllms_version_when_no_binary_was_seen(version, expected):
    assert found(machine(vllm(version=version), torch=TorchBuild("2.6.0", "cpu"))) == expected


def test_a_rocm_stack_gets_no_nvidia_alarm():
    assert found(machine(torch=TorchBuild("2.6.0+rocm6.2", "rocm"), gpus=absent("none"))) == []


@pytest.mark.parametrize(
    ("version", "headers", "capability", "fits"),
    [((13, 2), (13, 2), (9, 0), True), ((13, 2), (13, 0), (9, 0), False),
     ((12, 9), None, (9, 0), False), ((13, 0), None, (7, 0), False)],
)  # fmt: skip
def test_toolkits(version, headers, capability, fits):
    toolkit = Toolkit("/cuda", ("PATH",), version, "/cuda/bin/nvcc", headers, "PATH")
    facts = {"torch": CU130, "driver": Driver("580.1", (13, 0)), "gpus": gpus(capability)}
    snapshot = machine(dist("flashinfer-python", "0.7"), toolkits=(toolkit,), **facts)
    assert found(snapshot) == ["warning toolkit-mismatch"] * (not fits)
