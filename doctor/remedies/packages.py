"""Choose the remedy that puts a package right."""

from collections.abc import Mapping, Sequence

from doctor.analysis.packages import (
    installed,
    is_in_user_site,
    satisfies,
    vllm_dependency_names,
    why_not_in_place,
    with_package_list,
)
from doctor.remedies.actions import Rebuild, Reinstall, Remedy, Require, Run, SetEnv
from doctor.remedies.variables import without_entries
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import Distribution


def require(
    snapshot: Snapshot,
    summary: str,
    wanted: dict[str, str],
    *,
    reinstall: Sequence[str] = (),
    torch_build: str = "",
) -> Remedy:
    """Move each `wanted` package into its range, unless such a copy is only hidden.

    A log is anyone's text, so the names in `wanted` must never come from one unchecked.
    """
    action = Require(wanted, tuple(reinstall), torch_build)
    return _uncover(with_package_list(snapshot), wanted) or Remedy(summary, [action])


def reinstall(snapshot: Snapshot, name: str, copy: Distribution | None = None) -> Remedy:
    """Put back the files of one distribution, from wherever it came."""
    distribution = copy or installed(snapshot).get(name)
    if distribution is None:
        return require(snapshot, f"Install {name}", {name: ""})
    origin, version = distribution.origin, distribution.version
    if origin == "editable" or (
        origin == "local" and not (distribution.source or "").endswith(".whl")
    ):
        return rebuild(distribution)
    summary = f"Reinstall {name} {version}".rstrip()
    if why_not_in_place(snapshot, [name]):
        return require(snapshot, summary, {name: f"=={version}" if version else ""})
    return Remedy(summary, [Reinstall((distribution,))])


def reinstall_nvidia_wheels(snapshot: Snapshot, wheel: str) -> Remedy:
    """Reinstall `wheel` and every other damaged NVIDIA wheel, since one accident hits several."""
    names = [
        files.package
        for files in snapshot.missing_files.value or ()
        if files.package.startswith("nvidia-") and files.package in vllm_dependency_names(snapshot)
    ]
    if len(names) < 2 or wheel not in names or why_not_in_place(snapshot, names):
        return reinstall(snapshot, wheel)
    action = Reinstall(tuple(installed(snapshot)[name] for name in names))
    return Remedy(f"Reinstall the {len(names)} NVIDIA wheels that are affected", [action])


def rebuild(distribution: Distribution) -> Remedy:
    summary = f"Rebuild {distribution.name} against the installed torch"
    return Remedy(f"{summary} (this needs nvcc and a C++ compiler)", [Rebuild(distribution)])


def move_aside(path: str, *, with_undo: bool = False) -> Run:
    """Rename a file or folder so that nothing finds it. Nothing is deleted."""
    move, aside = ("mv", "--no-clobber", "-T"), f"{path}.set-aside"
    return Run((*move, path, aside), (*move, aside, path) if with_undo else ())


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
        if is_in_user_site(snapshot, name):
            return Remedy(f"Ignore {front.location}: {hides}", [SetEnv("PYTHONNOUSERSITE", "1")])
        summary = f"Take {front.location} off PYTHONPATH: {hides}"
        remedy = without_entries(snapshot, "PYTHONPATH", front.location.__eq__, summary)
        if remedy.env["PYTHONPATH"] != snapshot.env.require().get("PYTHONPATH", ""):
            return remedy
    return None
