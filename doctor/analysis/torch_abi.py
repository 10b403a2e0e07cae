"""Which torch a compiled package was built for, and how that differs from the installed one."""

import re

from doctor.analysis.link_faults import Fault, evidence
from doctor.analysis.packages import (
    installed,
    installed_if_known,
    on_index,
    parse_version,
    public_version,
    requirement_of,
    satisfies,
)
from doctor.data.libraries import TORCH_LAYOUT_CHANGES
from doctor.snapshot.linkage import MissingSymbol
from doctor.snapshot.model import Snapshot


def pinned_torch(snapshot: Snapshot, package: str = "vllm") -> str | None:
    """The exact torch that a package's metadata requires, if it does."""
    requirement = requirement_of(snapshot, package, "torch")
    return requirement.pin if requirement else None


def torch_is_off_pin(snapshot: Snapshot) -> bool:
    """Whether the installed torch is another version than the one that vLLM pins."""
    pin, torch = pinned_torch(snapshot), snapshot.torch.value
    return bool(pin and torch and not satisfies(torch.version, f"=={pin}"))


def layout_change(snapshot: Snapshot) -> str | None:
    """The one of `TORCH_LAYOUT_CHANGES` between the published wheel's torch and this one."""
    packages = installed_if_known(snapshot)
    vllm, torch = packages.get("vllm"), snapshot.torch.value or packages.get("torch")
    if not (vllm and torch and on_index(vllm) and (pin := pinned_torch(snapshot))):
        return None
    for release in TORCH_LAYOUT_CHANGES:
        if {satisfies(v, f">={release}.0a0") for v in (pin, torch.version)} == {True, False}:
            return release
    return None


def built_for_torch(snapshot: Snapshot, package: str) -> str | None:
    """The torch that a package pins, or names in a version such as `2.7.4+cu12torch2.6`."""
    distribution = installed(snapshot).get(package)
    tag = re.search(r"torch(\d+\.\d+)", distribution.version) if distribution else None
    return pinned_torch(snapshot, package) or (tag[1] if tag else None)


def is_same_release(version: str, built_for: str) -> bool:
    return bool(satisfies(version, f"=={public_version(built_for)}.*"))


def abi_mismatch_title(snapshot: Snapshot, subject: str, package: str) -> str:
    torch, built_for = snapshot.torch.require(), built_for_torch(snapshot, package)
    if built_for and not is_same_release(torch.version, built_for):
        version = public_version(torch.version)
        return f"{subject} was built for torch {built_for}, but torch {version} is installed"
    other = "another build of torch" if built_for else "another torch"
    return f"{subject} was built for {other} than the installed {torch.version}"


def abi_mismatch_evidence(snapshot: Snapshot, faults: list[Fault], package: str) -> tuple[str, ...]:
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
    built_for = built_for_torch(snapshot, package)
    wanted, present = parse_version(built_for or ""), parse_version(torch.version)
    if built_for and wanted and present and not is_same_release(torch.version, built_for):
        direction = "an older" if wanted < present else "a newer"
        lines.append(f"It was built for {direction} torch: {built_for} against {torch.version}")
    return (*lines, *others)
