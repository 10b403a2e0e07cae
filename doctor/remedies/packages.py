"""Remedies that change packages in the examined environment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from doctor.analysis.drift import joined, known_bounds
from doctor.analysis.packages import (
    installed,
    interpreter_of,
    public_version,
    requirement_of,
    satisfies,
    vllm_dependency_names,
)
from doctor.findings import Argv, Rebuild, Remedy
from doctor.remedies.environments import new_venv, uv
from doctor.remedies.variables import without_entries
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import Distribution

_ASIDE = ".set-aside"


def pip(snapshot: Snapshot, action: str, *arguments: str) -> Argv:
    """A pip or uv command aimed at the examined interpreter, whatever is active."""
    interpreter = interpreter_of(snapshot)
    if _uses_pip(snapshot):
        user = ("--user",) * (action == "install" and _in_user_site(snapshot, "vllm"))
        return (interpreter.executable, "-m", "pip", action, *user, *arguments)
    return (uv(snapshot), "pip", action, "--python", interpreter.executable, *arguments)


def install(
    snapshot: Snapshot,
    summary: str,
    wanted: Mapping[str, str],
    *,
    reinstall: Sequence[str] = (),
    options: Sequence[str] = (),
) -> Remedy:
    """Move each `wanted` package into its range, while vLLM stays as it is."""
    if remedy := _uncover(snapshot, wanted):
        return remedy
    aim = Rebuild(dict(wanted), tuple(reinstall))
    packages = installed(snapshot)
    bounded = _within_known_bounds(snapshot, wanted)
    requirements = [f"{name}{specifier}" for name, specifier in bounded.items()]
    vllm = packages.get("vllm")
    # With vLLM in the request, the installer keeps to all of vLLM's other requirements.
    anchor = [f"vllm=={vllm.version}"] if vllm and "vllm" not in wanted and on_index(vllm) else []
    if reason := _why_not_in_place(snapshot, list(wanted)):
        summary = f"{summary}, in a new venv: {reason}"
        whole = anchor or ([] if "vllm" in wanted else ["vllm"])
        bounds = [
            name + bound for name, bound in known_bounds(snapshot).items() if name not in bounded
        ]
        remedy = new_venv(snapshot, summary, [*options, *whole, *requirements, *bounds])
        return replace(remedy, rebuild=aim)
    commands = [pip(snapshot, "install", *options, *anchor, *requirements)]
    if reinstall and _uses_pip(snapshot):
        again = [name + (wanted.get(name) or f"=={packages[name].version}") for name in reinstall]
        commands.insert(
            0, pip(snapshot, "install", *options, "--force-reinstall", "--no-deps", *again)
        )
    elif reinstall:
        commands = [(*commands[0], *(f"--reinstall-package={name}" for name in reinstall))]
    only_adds_or_repairs = reinstall or "vllm" in wanted
    undo = () if only_adds_or_repairs else _undo(snapshot, wanted)
    return Remedy(summary, tuple(commands), undo=undo, rebuild=aim)


def reinstall(snapshot: Snapshot, name: str, copy: Distribution | None = None) -> Remedy:
    """Put back the files of one distribution, and touch no other."""
    distribution = copy or installed(snapshot).get(name)
    if distribution is None:
        return install(snapshot, f"Install {name}", {name: ""})
    if distribution.origin == "editable" or _is_source_folder(distribution):
        return rebuild(snapshot, distribution)
    summary = f"Reinstall {name} {distribution.version}".rstrip()
    exact = f"=={distribution.version}" if distribution.version else ""
    if _why_not_in_place(snapshot, [name]):
        return install(snapshot, summary, {name: exact})
    source: Argv = (distribution.source or f"{name}{exact}",)
    if not distribution.source and name.startswith("torch"):
        source = (*torch_index(snapshot, distribution.version.partition("+")[2]), *source)
    command = pip(snapshot, "install", "--force-reinstall", "--no-deps", *source)
    return Remedy(summary, (command,), rebuild=Rebuild(afresh=(name,)))


def reinstall_nvidia_wheels(snapshot: Snapshot, wheel: str) -> Remedy:
    """What spoils one of them usually spoils several, so one command puts back all."""
    spoilt = [
        installed(snapshot)[files.package]
        for files in snapshot.missing_files.value or ()
        if files.package.startswith("nvidia-") and files.package in vllm_dependency_names(snapshot)
    ]
    names = [distribution.name for distribution in spoilt]
    if len(names) < 2 or wheel not in names or _why_not_in_place(snapshot, names):
        return reinstall(snapshot, wheel)
    exact = [f"{distribution.name}=={distribution.version}" for distribution in spoilt]
    command = pip(snapshot, "install", "--force-reinstall", "--no-deps", *exact)
    summary = f"Reinstall the {len(names)} NVIDIA wheels that are affected"
    return Remedy(summary, (command,), rebuild=Rebuild(afresh=tuple(names)))


def rebuild(snapshot: Snapshot, distribution: Distribution) -> Remedy:
    """Compile against the torch that is installed, not one that the build would fetch."""
    name = distribution.name
    flags = ["--force-reinstall", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    if distribution.source and not distribution.source.endswith(".whl"):
        flags += ["-e"] * (distribution.origin == "editable") + [distribution.source]
    else:
        flags += ["--no-binary", name, f"{name}=={public_version(distribution.version)}"]
    summary = f"Rebuild {name} against the installed torch (this needs nvcc and a C++ compiler)"
    return Remedy(summary, (pip(snapshot, "install", *flags),))


def remove(snapshot: Snapshot, name: str, summary: str) -> Remedy:
    aim = Rebuild(unwanted=(name,))
    if reason := _why_not_in_place(snapshot, [name]):
        return Remedy(f"{summary}, with the tool that installed it: {reason}", rebuild=aim)
    confirm = ("--yes",) * _uses_pip(snapshot)
    command = pip(snapshot, "uninstall", *confirm, name)
    return Remedy(summary, (command,), undo=_undo(snapshot, {name: ""}), rebuild=aim)


def set_aside(remedy: Remedy, paths: Sequence[str]) -> Remedy:
    """First rename metadata that would confuse the installer. Nothing is deleted."""
    moves = tuple(_move(path, path + _ASIDE) for path in paths)
    return replace(remedy, commands=moves + remedy.commands)


def move_aside(path: str, summary: str) -> Remedy:
    return Remedy(summary, (_move(path, path + _ASIDE),), undo=(_move(path + _ASIDE, path),))


def _move(source: str, destination: str) -> Argv:
    return ("mv", "--no-clobber", "-T", source, destination)


def torch_index(snapshot: Snapshot, build: str) -> tuple[str, ...]:
    """Options that fetch torch's `build`, such as `cu129`, which only PyTorch's index has."""
    if not build.startswith(("cu", "cpu", "rocm")):
        return ()
    if _uses_pip(snapshot) and not _why_not_in_place(snapshot, ["torch"]):
        return ("--extra-index-url", f"https://download.pytorch.org/whl/{build}")
    return ("--torch-backend", build)


def within_vllm_range(snapshot: Snapshot, name: str, bound: str) -> str:
    demand = requirement_of(snapshot, "vllm", name)
    return joined(str(demand.specifier) if demand else "", bound)


def on_index(distribution: Distribution) -> bool:
    """Whether asking an index for this name and version would bring the same files."""
    version = distribution.version
    return distribution.origin == "index" and "+" not in version and "dev" not in version


def _within_known_bounds(snapshot: Snapshot, wanted: Mapping[str, str]) -> dict[str, str]:
    """Whatever the installer may move must not be moved to a release that is known to break."""
    bounded = dict(wanted)
    for name, bound in known_bounds(snapshot).items():
        present, demand = installed(snapshot).get(name), requirement_of(snapshot, "vllm", name)
        unmet = demand and not (present and satisfies(present.version, demand.specifier))
        if (
            name in wanted
            or unmet
            or any(requirement_of(snapshot, name, other) for other in wanted)
        ):
            bounded[name] = joined(wanted.get(name, ""), bound)
    return bounded


def _is_source_folder(distribution: Distribution) -> bool:
    return distribution.origin == "local" and not (distribution.source or "").endswith(".whl")


def _uses_pip(snapshot: Snapshot) -> bool:
    target = snapshot.target.value
    if snapshot.log and not interpreter_of(snapshot).prefix.endswith("/.venv"):
        # A pasted list may leave pip out, and that machine need not have uv.
        return True
    return "pip" in installed(snapshot) and not (target and target.made_by_uv)


def _in_user_site(snapshot: Snapshot, name: str) -> bool:
    distribution = installed(snapshot).get(name)
    user_site = interpreter_of(snapshot).user_site
    return distribution is not None and distribution.location == user_site


def _why_not_in_place(snapshot: Snapshot, names: Sequence[str]) -> str | None:
    if interpreter_of(snapshot).externally_managed:
        return "the system's package manager owns this Python"
    for name in names:
        distribution = installed(snapshot).get(name)
        if distribution and distribution.is_the_systems:
            return f"{distribution.installer} installed this {name}, and pip must not replace it"
    return None


def _uncover(snapshot: Snapshot, wanted: Mapping[str, str]) -> Remedy | None:
    """The right version may be installed already, behind one from outside the environment."""
    vllm = installed(snapshot).get("vllm")
    for name, specifier in wanted.items():
        copies = [d for d in snapshot.distributions.require() if d.name == name]
        if not vllm or len(copies) < 2 or copies[0].location in (vllm.location, copies[1].location):
            continue
        front, behind = copies[:2]
        if not satisfies(behind.version, specifier):
            continue
        hides = f"its {name} {front.version} hides the environment's {behind.version}"
        if _in_user_site(snapshot, name):
            return Remedy(f"Ignore {front.location}: {hides}", env={"PYTHONNOUSERSITE": "1"})
        summary = f"Take {front.location} off PYTHONPATH: {hides}"
        remedy = without_entries(snapshot, "PYTHONPATH", front.location.__eq__, summary)
        if remedy.env["PYTHONPATH"] != snapshot.env.require().get("PYTHONPATH", ""):
            return remedy
    return None


def _undo(snapshot: Snapshot, names: Mapping[str, str]) -> tuple[Argv, ...]:
    present = [installed(snapshot).get(name) for name in names]
    before = [f"{d.name}=={d.version}" for d in present if d and on_index(d)]
    return (pip(snapshot, "install", *before),) if len(before) == len(present) else ()
