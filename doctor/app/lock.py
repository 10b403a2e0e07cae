"""Write the pinned lock of a target, a release or the examined venv."""

import re
from collections.abc import Callable
from pathlib import Path

from doctor.app.inspection import inspect
from doctor.app.options import Progress
from doctor.app.outputs import has_content, make_executable, save, text_if_readable
from doctor.app.stacks import StackOptions, lock_builder, model_needs, say_what_was_chosen
from doctor.engine.diagnose import diagnose
from doctor.portable.wheelhouse import INSTALL_SCRIPT, add_doctor
from doctor.repair.errors import RepairError
from doctor.repair.inspection import InspectedEnv
from doctor.repair.installed_packages import InstalledPackages
from doctor.repair.lock_builder import LockBuilder
from doctor.repair.locks.lock import TITLE, Lock, as_requirements
from doctor.repair.locks.projects import PROJECT_FILES, PROJECT_NAME, as_project, as_pylock
from doctor.repair.locks.wheelhouse import LOCK, fill
from doctor.repair.select_stack import StackSelector
from doctor.repair.stack_steps import SelectedStack
from doctor.report import shell
from doctor.snapshot.secrets import without_logins

_PYLOCK = r"pylock\.(?:[^.]+\.)?toml"
_OURS = re.compile(rf'\A(?:{TITLE}|# Written by vllm-doctor)|^name = "{PROJECT_NAME}"$', re.M)


class LockOptions(StackOptions, frozen=True):
    """What to lock, and where to write it."""

    lock_format: str = "requirements"
    output: str | None = None
    wheelhouse: str | None = None
    overwrite: bool = False
    """Replace a file that the doctor did not write (`--force`)."""


def write_lock(options: LockOptions, progress: Progress) -> str:
    """Write the files that `options` name. If they name none, return the lock's text instead."""
    destinations = _destinations(options)
    snapshot = inspect(options, progress)
    if options.python is not None and snapshot.target.failed:
        raise RepairError(snapshot.target.reason)
    builder = lock_builder("lock", options, snapshot, progress)
    inspected = InspectedEnv(snapshot, diagnose(snapshot))
    request = options.request(force=options.overwrite)._replace(
        model=model_needs(options, progress)
    )
    selector = StackSelector(builder, request, lambda _: False)
    old = InstalledPackages(inspected, in_place=False)
    chosen = selector.choose(old, inspected.report)
    lock = _complete_lock(chosen, options, builder)
    if chosen.is_smallest:
        lock = _noting_the_rest(lock, old)
    progress.say(f"Locked {lock.about}")
    say_what_was_chosen(chosen._replace(lock=lock), builder, options, snapshot)
    if options.wheelhouse is not None:
        _fill_wheelhouse(Path(options.wheelhouse), lock, builder)
        if options.output is None and options.lock_format == "requirements":
            return ""
    texts = _texts(options.lock_format, lock, builder)
    _write(dict(zip(destinations, texts, strict=False)), progress.say)
    return "" if destinations else texts[0]


def _complete_lock(chosen: SelectedStack, options: LockOptions, builder: LockBuilder) -> Lock:
    if chosen.kept:
        names = ", ".join(f"{package.name} {package.version}" for package in chosen.kept)
        raise RepairError(
            f"no index has the installed {names}; name a stack with --target or --vllm"
        )
    if options.wheelhouse is None and options.python_version is None:
        return chosen.lock
    return chosen.lock.for_python(chosen.python.version, builder.machine.architecture)


def _noting_the_rest(lock: Lock, old: InstalledPackages) -> Lock:
    """Name the packages that `fix` would copy, and that `uv pip sync` of this lock would remove."""
    rest = [
        f"{name} {package.version}"
        for name, package in sorted(old.packages.items())
        if old.is_own(package) and name not in lock.versions and name not in old.of_vllm
    ]
    note = f"Installed, but not locked, since vLLM does not require them: {', '.join(rest)}"
    return lock.noting(note) if rest else lock


def _texts(lock_format: str, lock: Lock, builder: LockBuilder) -> list[str]:
    if lock_format == "requirements":
        text = as_requirements(lock)
        if (clean := without_logins(text)) != text:
            builder.say(
                "Passwords are left out of the lock; give them to the installer, as in ~/.netrc"
            )
        return [clean]
    python = next(builder.pythons._replace(must_exist=True).among(lock.pythons, "this lock"))
    if lock_format == "pylock":
        return [as_pylock(lock, builder.uv, python.path or python.version)]
    return list(as_project(lock, builder.uv, python.path or python.version).values())


def _fill_wheelhouse(folder: Path, lock: Lock, builder: LockBuilder) -> None:
    (python,) = lock.pythons
    local = fill(folder, lock, builder.resolver(python), builder.say)
    _write({folder / LOCK: as_requirements(local)}, builder.say)
    builder.say("Adding the doctor and uv")
    command: tuple[str, ...]
    try:
        add_doctor(folder, builder.resolver(python), builder.say)
        command = ("sh", str(_write_install_script(folder, builder.say)))
    except RepairError as error:
        # vLLM's wheels are still of use, as from an index that holds nothing else.
        builder.say(f"The doctor is left out, and must be installed there some other way: {error}")
        for line in error.details:
            builder.say(f"  {line}")
        flags = ("--lock", str(folder / LOCK), "--find-links", str(folder), "--offline")
        command = ("vllm-doctor", "fix", *flags)
    builder.say(f"These wheels are for Python {python}. To install them, with no network:")
    builder.say(f"    {shell.line(command)}")


def _write_install_script(folder: Path, say: Callable[[str], object]) -> Path:
    """Another script of that name is the user's, and stays."""
    text, path = INSTALL_SCRIPT.read_text(), folder / INSTALL_SCRIPT.name
    if has_content(path) and text_if_readable(path).split("\n")[:2] != text.split("\n")[:2]:
        path = folder / "install-vllm.sh"
    _write({path: text}, say)
    make_executable(path)
    return path


def _destinations(options: LockOptions) -> list[Path]:
    """Return the files to write. A bad one is refused here, before any work is done."""
    if "" in (options.output, options.wheelhouse):
        raise RepairError("an empty path was given")
    output = None if options.output in (None, "-") else Path(options.output)
    if options.lock_format == "uv":
        if output is None:
            raise RepairError("a uv project is two files; name its folder with -o")
        folder = output.parent if output.name in PROJECT_FILES else output
        paths = [folder / name for name in PROJECT_FILES]
    elif output and output.is_dir():
        paths = [
            output / ("pylock.toml" if options.lock_format == "pylock" else "requirements.txt")
        ]
    else:
        paths = [output] if output else []
    if options.lock_format == "pylock" and paths and not re.fullmatch(_PYLOCK, paths[0].name):
        raise RepairError(
            f"installers take only pylock.toml or pylock.NAME.toml, not {paths[0].name}"
        )
    house = [Path(options.wheelhouse, LOCK)] if options.wheelhouse else []
    for path in (*paths, *house):
        if has_content(path) and not (options.overwrite or _OURS.search(text_if_readable(path))):
            raise RepairError(
                f"{path} exists, and vllm-doctor did not write it; --force replaces it, and keeps "
                "a copy"
            )
    return paths


def _write(texts: dict[Path, str], say: Callable[[str], object]) -> None:
    for path in save(texts, say):
        say(f"Wrote {path}")
