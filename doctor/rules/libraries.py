"""Shared libraries that are missing, too old, or displaced by another copy."""

from __future__ import annotations

import re
from collections.abc import Iterator

from doctor.analysis.link_faults import (
    Fault,
    evidence,
    faults_of,
    file_name,
    grouped,
    is_torchcodec_core,
    needs_torchcodec,
    short_path,
    worst,
)
from doctor.analysis.packages import (
    installed,
    overwritten_wheels,
    public_version,
    vllm_dependency_names,
)
from doctor.analysis.stack import describe_vllm
from doctor.data.libraries import DEBIAN_PACKAGES
from doctor.data.usage import TORCHCODEC_WITHOUT_FFMPEG
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.packages import install, reinstall_nvidia_wheels, remove
from doctor.remedies.system import apt_install, as_root
from doctor.remedies.torch import WRONG_TORCH, restore_torch, torch_is_off_pin
from doctor.remedies.variables import with_first, without_entries
from doctor.rules.rule import rule
from doctor.snapshot.linkage import Library, MissingLibrary, MissingSymbol, MissingVersion
from doctor.snapshot.model import Snapshot


@rule("cuda-runtime-missing")
def cuda_runtime_missing(snapshot: Snapshot) -> Iterator[Finding]:
    """A CUDA library that torch, vLLM or a companion needs cannot be found.

    These libraries come in `nvidia-*` wheels, not with the driver. vLLM's extensions have no
    search path and use what torch has loaded, so both must be built for one CUDA major version.

    Seen as: `libcudart.so.13: cannot open shared object file`
    Remedy: put back the missing wheel, or install torch for vLLM's CUDA.
    Source: the libraries' own lists of what they need.
    """
    torch = snapshot.torch.require()
    missing = faults_of(snapshot, "cuda-runtime-missing")
    for package, faults in grouped(missing, lambda fault: fault.binary.package).items():
        names = list(dict.fromkeys(fault.library for fault in faults))
        wheel = next(filter(None, (_wheel(fault) for fault in faults)), None)
        built = re.search(r"lib(?:cudart|nvrtc)\.so\.(\d+)", " ".join(names))
        subject = describe_vllm(snapshot) if package == "vllm" else package
        title = f"{subject} needs {', '.join(names)}, which cannot be found"
        if wheel:
            remedy = reinstall_nvidia_wheels(snapshot, wheel)
        elif package == "torch":
            remedy = _restore_wheels(snapshot)
        elif package == "vllm":
            remedy = restore_torch(snapshot)
        else:
            remedy = _other_build(snapshot, package)
        if built and torch.cuda and int(built[1]) != torch.cuda[0]:
            title = (
                f"{subject} was built for CUDA {built[1]}, but torch brings CUDA {torch.cuda[0]}"
            )
        follows = ("torch-abi-mismatch",) * (package != "torch")
        yield Finding(worst(faults), title, evidence(faults), remedy, follows)


@rule("library-shadowing")
def library_shadowing(snapshot: Snapshot) -> Iterator[Finding]:
    """A wrong or stale copy of a library is loaded ahead of the one that is needed.

    A CUDA toolkit on `LD_LIBRARY_PATH` is no fault by itself: torch's RPATH outranks it, and
    torch 2.6 and later preload nvJitLink. It is one when the copy that wins lacks something.
    A copy that wins and lacks nothing, such as an NCCL in `LD_PRELOAD`, earns only a note.

    Seen as: `undefined symbol: __nvJitLinkComplete_12_4, version libnvJitLink.so.12`
    Remedy: let the wheel's copy win.
    Source: glibc's search order, and `_load_global_deps` in the installed torch.
    """
    by_library = grouped(faults_of(snapshot, "library-shadowing"), lambda fault: fault.library)
    for path, faults in by_library.items():
        library = _loaded(snapshot, path) or Library(file_name(path), path, "the search path")
        better = _better_copy(faults) or library.wheel_copy
        first, *others = evidence(faults)
        lines = [first, f"The loader takes {short_path(path)}, found through {library.found_by}"]
        lines += [f"The right copy is {better}"] * bool(better)
        # A torch brings the NVIDIA wheels of its own day.
        came_with_torch = (library.package or "").startswith("nvidia-")
        yield Finding(
            worst(faults),
            f"A stale {library.name} is loaded"
            + (f", from {path.rpartition('/')[0]}" if not library.package else ""),
            (*lines, *others),
            _let_the_right_one_win(snapshot, library, better),
            follows=WRONG_TORCH * (came_with_torch and torch_is_off_pin(snapshot)),
        )
    for library in snapshot.linkage.require().libraries:
        if library.wheel_copy and library.path not in by_library:
            yield Finding(
                Severity.INFO,
                f"{library.path} is loaded in place of the wheel's {library.name}",
                (f"It is found through {library.found_by}, and has every symbol that is needed",),
                Remedy("Nothing to do, if that is what you meant"),
                follows=("torch-abi-mismatch",),
            )


@rule("system-library-missing")
def system_library_missing(snapshot: Snapshot) -> Iterator[Finding]:
    """A library that should come with the operating system cannot be found.

    Slim images lack libraries such as libgomp and libnuma. FFmpeg and SoX, which torchaudio and
    torchcodec merely try, are reported only where vLLM does not start without them.

    Seen as: `libnuma.so.1: cannot open shared object file`, `Could not load libtorchcodec`
    Remedy: install it with the system's package manager, or with conda.
    Source: the libraries' own lists of what they need.
    """
    missing = faults_of(snapshot, "system-library-missing")
    for name, faults in grouped(missing, lambda fault: file_name(fault.library)).items():
        yield Finding(
            worst(faults),
            f"{faults[0].binary.package} needs {name}, which this system does not provide",
            evidence(faults),
            _system_package(snapshot, name, f"Install the package that provides {name}"),
        )
    yield from _no_ffmpeg(snapshot)


@rule("glibc-too-old")
def glibc_too_old(snapshot: Snapshot) -> Iterator[Finding]:
    """A binary was built for a newer glibc than this system has.

    Seen as: ``version `GLIBC_2.32' not found``
    Remedy: use a newer operating system or a container. Never replace glibc by hand.
    Source: the versions that the binary asks for and those that the system's libc defines.
    """
    if faults := faults_of(snapshot, "glibc-too-old"):
        needed = _newest_version(faults).removeprefix("GLIBC_")
        host = snapshot.host.value
        has = f", but this system has {host.glibc}" if host and host.glibc else ""
        package = faults[0].binary.package
        yield Finding(
            worst(faults),
            f"{package} needs glibc {needed}{has}",
            evidence(faults),
            Remedy(
                f"Run it in a container or on a system with glibc {needed} or newer, or build "
                f"{package} from source here. Do not replace glibc by hand"
            ),
        )


@rule("libstdcxx-too-old")
def libstdcxx_too_old(snapshot: Snapshot) -> Iterator[Finding]:
    """The C++ runtime that gets loaded is older than a binary needs.

    Often a newer one is at hand, and an old conda environment or compiler on `LD_LIBRARY_PATH`
    is found first.

    Seen as: ``libstdc++.so.6: version `GLIBCXX_3.4.32' not found``, or `CXXABI_1.3.15`
    Remedy: let the newer copy win, or update it with conda or the system's package manager.
    Source: the versions that the binary asks for and those that the loaded copy defines.
    """
    if not (faults := faults_of(snapshot, "libstdcxx-too-old")):
        return
    path = faults[0].library
    faults = [fault for fault in faults if fault.library == path]
    name = file_name(path)
    interpreter = snapshot.interpreter.require()
    if better := _better_copy(faults):
        # Only this file: the rest of its folder could displace libraries that work.
        remedy = with_first(snapshot, "LD_PRELOAD", better, f"Load {better} in its place")
    elif interpreter.kind == "conda":
        command = ("conda", "install", "--prefix", interpreter.prefix, "-c", "conda-forge")
        remedy = Remedy("Install conda's newer C++ runtime", ((*command, "libstdcxx-ng"),))
    else:
        remedy = _system_package(
            snapshot, name, f"Update {name}; if the system has no newer one, use a container"
        )
    yield Finding(
        worst(faults),
        f"{faults[0].binary.package} needs {_newest_version(faults)}, and {path} is too old",
        evidence(faults),
        remedy,
    )


def _no_ffmpeg(snapshot: Snapshot) -> Iterator[Finding]:
    if not needs_torchcodec(snapshot):
        return
    # The loader model leaves out each of torchcodec's builds whose FFmpeg is not there.
    if not any(is_torchcodec_core(binary) for binary in snapshot.linkage.require().binaries):
        version, mended = installed(snapshot)["torchcodec"].version, TORCHCODEC_WITHOUT_FFMPEG
        summary = f"Install torchcodec {mended}, which does without, or the system's FFmpeg"
        yield Finding(
            Severity.ERROR,
            f"torchcodec {version} needs FFmpeg, which this system does not provide",
            (
                "The loader finds no libavutil, of any version that torchcodec was built for",
                f"{describe_vllm(snapshot)} imports torchcodec at start, and stops on its error",
            ),
            install(snapshot, summary, {"torchcodec": f"=={mended}.*"}),
        )


def _wheel(fault: Fault) -> str | None:
    return fault.problem.wheel if isinstance(fault.problem, MissingLibrary) else None


def _loaded(snapshot: Snapshot, path: str) -> Library | None:
    return next((x for x in snapshot.linkage.require().libraries if x.path == path), None)


def _newest_version(faults: list[Fault]) -> str:
    problems = (fault.problem for fault in faults)
    versions = [p.version or "" for p in problems if isinstance(p, MissingVersion | MissingSymbol)]
    return max(versions, key=lambda version: [int(n) for n in re.findall(r"\d+", version)])


def _better_copy(faults: list[Fault]) -> str | None:
    """A copy that has the newest of the missing versions, and so the others too."""
    missing = [fault.problem for fault in faults if isinstance(fault.problem, MissingVersion)]
    newest = _newest_version(faults) if missing else None
    return next((m.better_copy for m in missing if m.version == newest), None)


def _other_build(snapshot: Snapshot, package: str) -> Remedy:
    summary = f"Install a build of {package} for the CUDA that torch uses"
    if package in vllm_dependency_names(snapshot):
        return Remedy(summary)
    return remove(snapshot, package, f"{summary}, or remove it: vLLM does not require it")


def _let_the_right_one_win(snapshot: Snapshot, library: Library, better: str | None) -> Remedy:
    folder = library.path.rpartition("/")[0]
    for wheel, file in overwritten_wheels(snapshot).items():
        if file.path.rpartition("/")[0] == folder and wheel in vllm_dependency_names(snapshot):
            return reinstall_nvidia_wheels(snapshot, wheel)
    if library.found_by == "LD_PRELOAD":
        summary = f"Take {library.path} out of LD_PRELOAD"
        names = (file_name(library.path), library.name)
        return without_entries(snapshot, "LD_PRELOAD", lambda p: file_name(p) in names, summary)
    if better and library.found_by != "RPATH":
        summary = "Put the folder of the right copy first"
        return with_first(snapshot, "LD_LIBRARY_PATH", better.rpartition("/")[0], summary)
    if better:
        return with_first(snapshot, "LD_PRELOAD", better, "Load the right copy first")
    summary = f"Take {folder} off LD_LIBRARY_PATH"
    remedy = without_entries(snapshot, "LD_LIBRARY_PATH", folder.__eq__, summary)
    on_the_path = remedy.env["LD_LIBRARY_PATH"] != snapshot.env.require().get("LD_LIBRARY_PATH", "")
    return remedy if on_the_path and not library.package else _restore_wheels(snapshot)


def _restore_wheels(snapshot: Snapshot) -> Remedy:
    if torch_is_off_pin(snapshot):
        # No installer would agree to this torch beside this vLLM.
        return restore_torch(snapshot)
    torch = installed(snapshot).get("torch")
    version = f"=={public_version(torch.version)}" if torch else ""
    return install(snapshot, "Install the NVIDIA wheels that torch requires", {"torch": version})


def _system_package(snapshot: Snapshot, library: str, summary: str) -> Remedy:
    host = snapshot.host.value
    if host is None:
        return Remedy(summary)
    summary += ", in the image's Dockerfile too" * bool(host.container)
    if library in DEBIAN_PACKAGES and (apt := apt_install(host, [DEBIAN_PACKAGES[library]])):
        return Remedy(summary, apt)
    if re.search("Red Hat|Rocky|Alma|CentOS|Fedora|Amazon", host.os):
        return Remedy(summary, (as_root(host, "dnf", "install", f"{library}()(64bit)"),))
    return Remedy(summary)
