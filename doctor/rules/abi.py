"""Compiled code that was built against another torch or NumPy than the installed one."""

from __future__ import annotations

import re
from collections.abc import Iterator

from doctor.analysis.link_faults import (
    Fault,
    evidence,
    faults_of,
    file_name,
    grouped,
    known_faults_of,
    short_path,
    worst,
)
from doctor.analysis.packages import (
    installed,
    parse_version,
    public_version,
    requirement_of,
    satisfies,
    vllm_dependency_names,
    vllm_distribution,
)
from doctor.analysis.stack import describe_vllm, vllm_is_shadowed
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.packages import install, on_index, rebuild, reinstall, remove
from doctor.remedies.torch import (
    WRONG_TORCH,
    layout_change,
    pinned_torch,
    restore_torch,
    torch_is_off_pin,
)
from doctor.rules.rule import rule
from doctor.snapshot.linkage import MissingSymbol
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import main_extensions


@rule("torch-abi-mismatch")
def torch_abi_mismatch(snapshot: Snapshot) -> Iterator[Finding]:
    """vLLM's extensions were built for another torch than the installed one.

    torch's C++ interface changes with every release, and with its choice of string ABI.
    Installing another package often swaps torch without a word. The first error shown is
    frequently torchvision's, which breaks for the same reason. Between torch 2.8 and 2.9 every
    symbol may be found, and loading the extension aborts.

    Seen as: `_C.abi3.so: undefined symbol: _ZN5torch...`,
    `operator torchvision::nms does not exist`, `std::bad_alloc`
    Remedy: install the torch that vLLM pins, or rebuild a vLLM that was built from source.
    Source: the extensions' own symbol tables, and vLLM's metadata.
    """
    faults, aborts = faults_of(snapshot, "torch-abi-mismatch"), _aborts_on_loading(snapshot)
    if faults or aborts:
        yield Finding(
            Severity.ERROR if aborts else worst(faults),
            _title(snapshot, describe_vllm(snapshot), "vllm"),
            (*aborts, *(_explained(snapshot, faults, "vllm") if faults else ())),
            restore_torch(snapshot),
            follows=("source-shadowing",) * vllm_is_shadowed(snapshot),
        )


@rule("companion-abi-mismatch")
def companion_abi_mismatch(snapshot: Snapshot) -> Iterator[Finding]:
    """torchvision, flash-attn, xformers or another compiled package does not fit this torch.

    It is an error where vLLM loads the package at start or needs it on these GPUs, a warning
    where only some models use it, and a note for packages that vLLM has no use for.
    FlashInfer's prebuilt kernels must also have FlashInfer's own version.

    Seen as: `flash_attn_2_cuda...so: undefined symbol`, `does not match flashinfer version`
    Remedy: install the version that vLLM pins; rebuild or remove one that it does not require.
    Source: the packages' symbol tables; `flashinfer/jit/env.py` 0.7.6.
    """
    yield from _flashinfer_out_of_step(snapshot)
    mismatches = faults_of(snapshot, "companion-abi-mismatch")
    causes: tuple[str, ...] = ("torch-cpu-build", "torch-abi-mismatch")
    for package, faults in grouped(mismatches, lambda fault: fault.binary.package).items():
        distribution = installed(snapshot)[package]
        torch_is_at_fault = _torch_is_at_fault(snapshot, package)
        yield Finding(
            worst(faults),
            _title(snapshot, f"{package} {distribution.version}", package),
            _explained(snapshot, faults, package),
            restore_torch(snapshot) if torch_is_at_fault else _mend_companion(snapshot, package),
            follows=causes * torch_is_at_fault,
            subject=f"{package} {distribution.version}",
        )
        if torch_is_at_fault:
            # vLLM's own extensions may load with the other torch. The first victim then leads.
            causes = WRONG_TORCH


@rule("torch-cpu-build")
def torch_cpu_build(snapshot: Snapshot) -> Iterator[Finding]:
    """torch has no CUDA support, and vLLM was built for CUDA.

    Installers pick a CPU torch on Arm, from PyTorch's CPU index, and with
    `--torch-backend=auto` when they see no GPU, as in an image build.

    Seen as: `libtorch_cuda.so: cannot open shared object file`
    Remedy: reinstall the same torch as a CUDA build.
    Source: `torch/version.py`, and the libraries that vLLM's extensions need.
    """
    torch = snapshot.torch.require()
    if torch.accelerator != "cpu":
        return
    faults = known_faults_of(snapshot, "torch-cpu-build")
    linkage = snapshot.linkage.value
    examined = linkage and any(binary.role == "vllm" for binary in linkage.binaries)
    # Builds for other hardware carry a local version, such as +cpu.
    if faults or (not examined and on_index(vllm_distribution(snapshot))):
        yield Finding(
            Severity.ERROR,
            f"torch {torch.version} is a CPU-only build, but {describe_vllm(snapshot)} needs CUDA",
            ("torch/version.py names no CUDA version", *evidence(faults)),
            restore_torch(snapshot),
        )


@rule("numpy-abi")
def numpy_abi(snapshot: Snapshot) -> Iterator[Finding]:
    """NumPy 2 is installed, and a compiled package was built for NumPy 1.

    Seen as: `A module that was compiled using NumPy 1.x cannot be run in NumPy 2`,
    `numpy.core.multiarray failed to import`, `numpy.dtype size changed`
    Remedy: upgrade that package, or hold NumPy below 2 where vLLM pins the package.
    Source: the name of NumPy's core module, which its headers compile into every user.
    """
    packages = installed(snapshot)
    numpy = packages.get("numpy")
    if numpy is None or not satisfies(numpy.version, ">=2.0.0a0"):
        return
    for user in snapshot.numpy_users.require():
        if user.supports_numpy_2:
            continue
        version = packages[user.package].version
        demand = requirement_of(snapshot, "vllm", user.package)
        if user.package == "torch" or (demand and demand.pin == version):
            remedy = install(snapshot, "Go back to NumPy 1", {"numpy": "<2"})
        else:
            remedy = _upgrade(snapshot, user.package)
        yield Finding(
            Severity.error_if(user.package in vllm_dependency_names(snapshot)),
            f"{user.package} {version} was built for NumPy 1, but {numpy.version} is installed",
            (f"{short_path(user.path)} looks for numpy.core, and knows nothing of numpy._core",),
            remedy,
            follows=("torch-abi-mismatch",) * (user.package == "torch"),
        )


def _aborts_on_loading(snapshot: Snapshot) -> list[str]:
    release = layout_change(snapshot)
    if not release or vllm_is_shadowed(snapshot):
        return []
    # torch's stable interface hides such changes.
    exposed = [name for name in main_extensions(snapshot.vllm.value) if "stable" not in name]
    passed = {trial.subject for trial in snapshot.trials.value or () if trial.outcome == "passed"}
    return [
        f"{short_path(binary.path)} finds its symbols, but aborts with std::bad_alloc: "
        f"torch {release} changed how operators are registered"
        for binary in snapshot.linkage.require().binaries
        if binary.role == "vllm" and binary.loads and binary.path not in passed
        if file_name(binary.path).partition(".")[0] in exposed
    ]


def _upgrade(snapshot: Snapshot, package: str) -> Remedy:
    version = public_version(installed(snapshot)[package].version)
    return install(snapshot, f"Upgrade {package}", {package: f">{version}"})


def _built_for(snapshot: Snapshot, package: str) -> str | None:
    """The torch that a package pins, or names in a version such as `2.7.4+cu12torch2.6`."""
    distribution = installed(snapshot).get(package)
    tag = re.search(r"torch(\d+\.\d+)", distribution.version) if distribution else None
    return pinned_torch(snapshot, package) or (tag[1] if tag else None)


def _same_release(version: str, built_for: str) -> bool:
    return bool(satisfies(version, f"=={public_version(built_for)}.*"))


def _title(snapshot: Snapshot, subject: str, package: str) -> str:
    torch, built_for = snapshot.torch.require(), _built_for(snapshot, package)
    if built_for and not _same_release(torch.version, built_for):
        version = public_version(torch.version)
        return f"{subject} was built for torch {built_for}, but torch {version} is installed"
    other = "another build of torch" if built_for else "another torch"
    return f"{subject} was built for {other} than the installed {torch.version}"


def _explained(snapshot: Snapshot, faults: list[Fault], package: str) -> tuple[str, ...]:
    """The first thing that is missing, what it means, and then all the others."""
    torch = snapshot.torch.require()
    symbols = [fault.problem for fault in faults if isinstance(fault.problem, MissingSymbol)]
    first, *others = evidence(faults)
    lines = [first]
    if symbols and symbols[0] is faults[0].problem and symbols[0].name != symbols[0].demangled:
        lines.append(f"The loader calls it {symbols[0].name}")
    if torch.cxx11_abi is True and any("std::string" in s.demangled for s in symbols):
        lines.append("It uses the old C++ string ABI, and this torch the new (cxx11) one")
    elif torch.cxx11_abi is False and any("cxx11" in s.name for s in symbols):
        lines.append("It uses the new (cxx11) C++ string ABI, and this torch the old one")
    built_for = _built_for(snapshot, package)
    wanted, present = parse_version(built_for or ""), parse_version(torch.version)
    if built_for and wanted and present and not _same_release(torch.version, built_for):
        direction = "an older" if wanted < present else "a newer"
        lines.append(f"It was built for {direction} torch: {built_for} against {torch.version}")
    return (*lines, *others)


def _torch_is_at_fault(snapshot: Snapshot, package: str) -> bool:
    """Whether going back to vLLM's own torch would mend this package too."""
    pin, built_for = pinned_torch(snapshot), _built_for(snapshot, package)
    if pin is None or (built_for and not _same_release(pin, built_for)):
        return False
    linkage = snapshot.linkage.require()
    vllm_breaks_too = any(b.role == "vllm" and b.missing_symbols for b in linkage.binaries)
    cpu_only = snapshot.torch.require().accelerator == "cpu"
    return torch_is_off_pin(snapshot) or vllm_breaks_too or cpu_only


def _mend_companion(snapshot: Snapshot, package: str) -> Remedy:
    distribution = installed(snapshot)[package]
    demand = requirement_of(snapshot, "vllm", package)
    if demand and not satisfies(distribution.version, demand.specifier):
        summary = f"Install {demand}, as vLLM requires"
        return install(snapshot, summary, {package: str(demand.specifier)})
    if demand and demand.pin and not on_index(distribution):
        summary = f"Replace {package} with the default build of {demand.pin}"
        return install(snapshot, summary, {package: f"=={demand.pin}"}, reinstall=[package])
    if package in vllm_dependency_names(snapshot):
        return reinstall(snapshot, package)
    if distribution.origin == "editable":
        return rebuild(snapshot, distribution)
    summary = f"Remove {package}, which vLLM does not require, or install a build for this torch"
    return remove(snapshot, package, summary)


def _flashinfer_out_of_step(snapshot: Snapshot) -> Iterator[Finding]:
    packages = installed(snapshot)
    flashinfer = packages.get("flashinfer-python")
    if not flashinfer or snapshot.env.require().get("FLASHINFER_DISABLE_VERSION_CHECK"):
        return
    version = public_version(flashinfer.version)
    for name in ("flashinfer-cubin", "flashinfer-jit-cache"):
        kernels = packages.get(name)
        if kernels is None or public_version(kernels.version) == version or version == "0.0.0":
            continue
        yield Finding(
            Severity.WARNING,
            f"{name} {kernels.version} does not match flashinfer-python {flashinfer.version}",
            ("FlashInfer ignores such kernels or, in some releases, refuses to be imported",),
            install(snapshot, f"Install {name} {version}", {name: f"=={version}"})
            if name == "flashinfer-cubin"
            else remove(snapshot, name, f"Remove {name}; FlashInfer then builds its own kernels"),
        )
