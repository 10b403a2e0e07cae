"""Render the actions that change packages as a command of `fix`, which locks and can undo them."""

from collections.abc import Iterable

from msgspec.structs import replace

from doctor.analysis.packages import installed_if_known, minor_of, why_not_in_place
from doctor.analysis.stacks.age import describe_release
from doctor.analysis.stacks.table import TABLE_ARCH
from doctor.remedies.actions import Argv, Fix, InstallVllm, MoveCaller, Require
from doctor.remedies.instructions import Instructions
from doctor.remedies.releases import Offer, offer
from doctor.snapshot.model import Snapshot

NEW_VENV = "~/vllm-env"


def render_by_fix(
    action: Require | MoveCaller | InstallVllm | Fix, snapshot: Snapshot
) -> Instructions:
    """The command for one action, and any words to add to its remedy's summary."""
    match action:
        case Require(packages):
            # `fix` sees for itself only what a plain `check` does.
            is_unseen = snapshot.log or snapshot.serving or snapshot.deep
            named = (name + specifier for name, specifier in packages.items() if is_unseen)
            return _fix(snapshot, _with(named), _why_not_here(snapshot, packages))
        case MoveCaller(name, extra, specifier):
            vllm = installed_if_known(snapshot)["vllm"].version
            wanted = f"{name}{f'[{extra}]' if extra else ''}{specifier}"
            command = _fix(snapshot, _with([wanted, f"vllm=={vllm}"]), _why_not_here(snapshot, ()))
            words = f". The command below moves {name} and keeps vLLM, or else changes nothing"
            return replace(command, summary=command.summary + words)
        case Fix(flags):
            return _fix(snapshot, flags, _why_not_here(snapshot, (), is_new=bool(flags)))
        case InstallVllm():
            return _install_vllm(action, snapshot)


def _install_vllm(action: InstallVllm, snapshot: Snapshot) -> Instructions:
    release, upgrade, machine, model = found = offer(snapshot, action)
    named = snapshot.serving.model.value if snapshot.serving and model else None
    for_model = ("--model", named.name) if named else ()
    if snapshot.is_pasted and not (machine.driver and machine.gpus):
        wanted = _with([f"vllm{action.specifier}"] if action.specifier else [])
        command = _fix(snapshot, ("--target", "auto", *wanted), None)
        words = ". On that machine, this takes the newest release that runs there"
        return replace(command, summary=words)
    flags: Argv = ()
    if release:
        suits = "this machine" if machine.architecture == TABLE_ARCH else "this driver"
        words = f". The newest that {f'suits {suits}' if machine.gpus else 'is known'} is "
        words += describe_release(release, snapshot.taken_at) + _about_the_upgrade(found)
    elif upgrade and upgrade.forward:
        release, flags = upgrade.forward, ("--cuda-compat",)
        words = (
            f". No {_wanted(action, found)} runs on this driver as it is{_about_the_upgrade(found)}"
        )
    elif upgrade:
        return Instructions(
            f". No {_wanted(action, found)} runs on this driver{_about_the_upgrade(found)}"
        )
    else:
        return Instructions(f". No known {_wanted(action, found)} runs on this machine")
    interpreter = snapshot.interpreter.value
    reason = _why_not_here(snapshot, ("vllm", "torch"), is_new=True)
    if interpreter and interpreter.kind == "conda" and not reason:
        python = minor_of(interpreter.version)
        reason = None if python in release.pythons else f"it does not support Python {python}"
    command = _fix(snapshot, ("--vllm", release.version, *for_model, *flags), reason)
    return replace(command, summary=command.summary + words)


def _wanted(action: InstallVllm, found: Offer) -> str:
    parts = ["newer release" if action.newer else "release"]
    parts += [f"of vllm{action.specifier}"] if action.specifier else []
    parts += [f"with {found.model.architecture}"] if found.model else []
    return " ".join(parts)


def _about_the_upgrade(found: Offer) -> str:
    upgrade, words = found.upgrade, ""
    if upgrade and upgrade.driver:
        words += f". vLLM {upgrade.release.version} needs driver {upgrade.driver.branch}"
    if upgrade and upgrade.forward:
        how = "--cuda-compat, which adds NVIDIA's newer libcuda and needs no root"
        words += f". With {how}, this driver runs vLLM {upgrade.forward.version}"
    return words


def _why_not_here(snapshot: Snapshot, names: Iterable[str], *, is_new: bool = False) -> str | None:
    """The reason for a new venv. `is_new` says that a whole stack comes, and not one package."""
    if snapshot.is_pasted or not (interpreter := snapshot.interpreter.value):
        return None
    if is_new and interpreter.kind == "system":
        return "the system's Python is left alone"
    if is_new and interpreter.is_conda_base:
        return "conda's base environment is left alone"
    return why_not_in_place(snapshot, names)


def _fix(snapshot: Snapshot, flags: Argv, why_elsewhere: str | None) -> Instructions:
    command: Argv = ("vllm-doctor", "fix")
    if (target := snapshot.target.value) is None:
        return Instructions("", ((*command, *flags),), undo=((*command, "--rollback"),))
    subject: Argv = ("--python", target.environment or target.python)
    if why_elsewhere:
        new = (*command, *subject, *flags, "--dest", NEW_VENV)
        activate = ("source", f"{NEW_VENV}/bin/activate")
        return Instructions(f", in a new venv: {why_elsewhere}", (new, activate))
    interpreter = snapshot.interpreter.value
    subject += (
        ("--system",)
        if target.kind == "system" or (interpreter and interpreter.is_conda_base)
        else ()
    )
    return Instructions(
        "", ((*command, *subject, *flags),), undo=((*command, "--rollback", *subject),)
    )


def _with(requirements: Iterable[str]) -> Argv:
    return tuple(word for requirement in requirements for word in ("--with", requirement))
