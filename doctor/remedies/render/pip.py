"""Render for pip or uv the actions on Python packages that `fix` does not carry out."""

from collections.abc import Iterable, Mapping

from doctor.analysis.drift import joined, known_bounds
from doctor.analysis.packages import (
    installed,
    interpreter_of,
    is_in_user_site,
    on_index,
    public_version,
    requirement_of,
    satisfies,
    why_not_in_place,
)
from doctor.remedies.actions import (
    Argv,
    Rebuild,
    Reinstall,
    Remove,
    Require,
)
from doctor.remedies.instructions import Instructions
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import Distribution

_REINSTALL = ("--force-reinstall", "--no-deps")


def render_package_action(
    action: Require | Reinstall | Rebuild | Remove, snapshot: Snapshot
) -> Instructions:
    """The commands for one action, and any words to add to its remedy's summary."""
    match action:
        case Require():
            return _require(action, snapshot)
        case Reinstall(distributions):
            sources = [word for d in distributions for word in _source_of(d, snapshot)]
            return Instructions("", (_pip(snapshot, "install", *_REINSTALL, *sources),))
        case Rebuild(distribution):
            return Instructions("", (_rebuild(distribution, snapshot),))
        case Remove(name):
            if reason := why_not_in_place(snapshot, [name]):
                return Instructions(f", with the tool that installed it: {reason}")
            confirm = ["--yes"] if _uses_pip(snapshot) else []
            command = _pip(snapshot, "uninstall", *confirm, name)
            return Instructions("", (command,), undo=_undo(snapshot, [name]))


def uv_program(snapshot: Snapshot) -> str:
    """How a command that is pasted on this machine can call uv."""
    return snapshot.uv.value or "uv"


def _pip(snapshot: Snapshot, verb: str, *arguments: str) -> Argv:
    """A pip or uv command aimed at the examined interpreter, whatever is active."""
    python = interpreter_of(snapshot).executable
    if not _uses_pip(snapshot):
        return (uv_program(snapshot), "pip", verb, "--python", python, *arguments)
    user = ["--user"] if verb == "install" and is_in_user_site(snapshot, "vllm") else []
    return (python, "-m", "pip", verb, *user, *arguments)


def _require(action: Require, snapshot: Snapshot) -> Instructions:
    wanted, packages = action.packages, installed(snapshot)
    options = _torch_index(snapshot, action.torch_build)
    bounded = _within_known_bounds(snapshot, wanted)
    requirements = [f"{name}{specifier}" for name, specifier in bounded.items()]
    vllm = packages.get("vllm")
    # With vLLM in the request, the installer keeps to all of vLLM's other requirements.
    anchor = [f"vllm=={vllm.version}"] if vllm and "vllm" not in wanted and on_index(vllm) else []
    install = _pip(snapshot, "install", *options, *anchor, *requirements)
    if not action.reinstall:
        return Instructions(
            "", (install,), undo=() if "vllm" in wanted else _undo(snapshot, wanted)
        )
    if not _uses_pip(snapshot):
        return Instructions(
            "", ((*install, *(f"--reinstall-package={n}" for n in action.reinstall)),)
        )
    again = [n + (wanted.get(n) or f"=={packages[n].version}") for n in action.reinstall]
    return Instructions("", (_pip(snapshot, "install", *options, *_REINSTALL, *again), install))


def _source_of(distribution: Distribution, snapshot: Snapshot) -> Argv:
    if distribution.source:
        return (distribution.source,)
    name, version = distribution.name, distribution.version
    build = version.partition("+")[2] if name.startswith("torch") else ""
    return (*_torch_index(snapshot, build), f"{name}=={version}" if version else name)


def _rebuild(distribution: Distribution, snapshot: Snapshot) -> Argv:
    name, source = distribution.name, distribution.source
    if not source or source.endswith(".whl"):
        what = ["--no-binary", name, f"{name}=={public_version(distribution.version)}"]
    else:
        what = ["-e", source] if distribution.origin == "editable" else [source]
    return _pip(snapshot, "install", *_REINSTALL, "--no-build-isolation", "--no-cache-dir", *what)


def _torch_index(snapshot: Snapshot, build: str) -> Argv:
    if not build.startswith(("cu", "cpu", "rocm")):
        return ()
    if _uses_pip(snapshot) and not why_not_in_place(snapshot, ["torch"]):
        return ("--extra-index-url", f"https://download.pytorch.org/whl/{build}")
    return ("--torch-backend", build)


def _undo(snapshot: Snapshot, names: Iterable[str]) -> tuple[Argv, ...]:
    present = [installed(snapshot).get(name) for name in names]
    before = [f"{d.name}=={d.version}" for d in present if d and on_index(d)]
    return (_pip(snapshot, "install", *before),) if len(before) == len(present) else ()


def _within_known_bounds(snapshot: Snapshot, wanted: Mapping[str, str]) -> dict[str, str]:
    """Whatever the installer may move must not be moved to a release that is known to break."""
    bounded = dict(wanted)
    for name, bound in known_bounds(snapshot).items():
        present, required = installed(snapshot).get(name), requirement_of(snapshot, "vllm", name)
        unmet = required and not (present and satisfies(present.version, required.specifier))
        if name in wanted or unmet or any(requirement_of(snapshot, name, n) for n in wanted):
            bounded[name] = joined(wanted.get(name, ""), bound)
    return bounded


def _uses_pip(snapshot: Snapshot) -> bool:
    target = snapshot.target.value
    if snapshot.is_pasted and not interpreter_of(snapshot).prefix.endswith("/.venv"):
        # A pasted list may leave pip out, and that machine need not have uv.
        return True
    return "pip" in installed(snapshot) and not (target and target.made_by_uv)
