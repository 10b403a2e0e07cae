"""A uv project: `pyproject.toml` gets the smallest edit, and uv itself makes the `uv.lock`."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from msgspec import DecodeError, Struct, toml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from doctor.analysis.packages import parse_version, public_version, satisfies
from doctor.files import read_text
from doctor.repair.errors import RepairError
from doctor.repair.homes.declared import holds, ranges_of
from doctor.repair.homes.edited_text import EditedText
from doctor.repair.homes.home import HomePlan, StackChange
from doctor.repair.homes.mirror import mirrored
from doctor.repair.homes.pyproject import Pyproject
from doctor.repair.locks.lock import Pin
from doctor.repair.locks.reading import exported
from doctor.repair.locks.requirements import parse_versions
from doctor.repair.locks.sources import Sources
from doctor.repair.locks.uv import Uv, UvFailed
from doctor.repair.locks.wishes import Bound, Wishes
from doctor.repair.plan import FileEdit
from doctor.repair.stacks.lock_faults import version_faults
from doctor.snapshot.packages import normalized

# Unlike the doctor's own locks, this one is made under all the user's other settings for uv.
_DROPPED = ("VIRTUAL_ENV", "UV_FROZEN", "UV_LOCKED", "UV_PROJECT", "UV_WORKING_DIR", "PYTHON")
_OF_A_PLATFORM = ("python_version", "sys_platform", "platform_machine")
_MOST_NAMED = 6


class _Package(Struct):
    name: str
    source: dict[str, str] = {}


class _Manifest(Struct):
    members: list[str] = []


class _UvLock(Struct):
    package: list[_Package] = []
    manifest: _Manifest | None = None


class UvProject:
    """The project, or the workspace, whose `uv.lock` is in `folder`."""

    def __init__(self, folder: Path, say: Callable[[str], object], *, offline: bool) -> None:
        self._folder, self._lock, self._say = folder, folder / "uv.lock", say
        env = {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED)}
        env |= {"UV_OFFLINE": "1"} if offline else {}
        self._uv = Uv(Sources(env))

    def python(self, present: str | None) -> str | None:
        pinned = re.search(r"3\.\d+", read_text(f"{self._folder}/.python-version"))
        return pinned[0] if pinned else present

    def wishes(self, markers: dict[str, str]) -> Wishes:
        projects, locked = self._projects(), _versions(self._pins, markers)
        # The others are the project's own code, or are not from an index.
        required = (r for p in projects for r in p.dependencies(markers) if r.name in locked)
        ranges = (
            *ranges_of(required, required=True),
            *ranges_of(projects[0].constraints(markers), required=False),
        )
        return Wishes(ranges, locked)

    def plan(self, change: StackChange) -> HomePlan:
        locked, projects = _versions(self._pins, change.markers), self._projects()
        vllm, moves = change.versions["vllm"], "vllm" in change.moved
        if not moves and locked.get("vllm", vllm) != vllm:
            note = f"{self._lock} is left as it is: it has vLLM {locked['vllm']}, and not this one"
            return HomePlan(notes=(f"{note}, so uv sync would undo any change",))
        bounds = [b for b in change.bounds if moves or not _is_met(b, locked, "vllm" in locked)]
        differing = {n for n in change.moved if n in locked and locked[n] != change.versions[n]}
        differing |= change.unwanted & locked.keys()
        if not (bounds or differing or change.added or (moves and "vllm" not in locked)):
            return HomePlan(notes=tuple(self._on_what_differs(locked, change)))
        # A package that the change leaves alone may be newer in the lock than in the venv.
        held = change._replace(stack=change.stack & (change.moved | {b.name for b in bounds}))
        for project in projects:
            project.refit(held)
        self._add(projects, change, bounds, has_vllm="vllm" in locked)
        edits = [project.edit() for project in projects]
        names = {n for n in held.stack if locked.get(n) != change.versions[n]}
        lock, now = self._locked(edits, names, change)
        pins = [Pin(name, version) for name, version in now.items()]
        if "vllm" in now and (faults := [f.text for f in version_faults(pins) if f.fatal]):
            raise RepairError(
                f"the new uv.lock cannot work: {faults[0]}; --venv-only leaves it out"
            )
        count = sum(locked.get(name) != now.get(name) for name in {*locked, *now})
        lock = lock._replace(summary=f"made by uv lock; {count} of its packages change here")
        changed = tuple(edit for edit in (*edits, lock) if edit.before != edit.after)
        return HomePlan(changed, tuple(self._on_what_differs(now, change)))

    def _add(
        self, projects: list[Pyproject], change: StackChange, bounds: list[Bound], *, has_vllm: bool
    ) -> None:
        root, markers = projects[0], change.markers
        direct = [r for project in projects for r in project.dependencies(markers)]
        vllm = change.pin("vllm") if "vllm" in change.moved else None
        if vllm and (vllm.url or not has_vllm):
            for pin in (vllm, *(p for p in map(change.pin, sorted(change.moved)) if p.url)):
                root.require(Requirement(pin.requirement), markers)
        for requirement in map(Requirement, change.added):
            requirement.name = normalized(requirement.name)
            if (
                not (requirement.specifier or requirement.url)
                and requirement.name in change.versions
            ):
                # As `uv add` does.
                floor = public_version(change.versions[requirement.name])
                requirement.specifier = SpecifierSet(f">={floor}")
            root.require(requirement, markers)
        for bound in bounds:
            if bound.is_addition:
                root.require(Requirement(bound.name), markers)
            elif not holds(
                [*direct, *root.dependencies(markers), *root.constraints(markers)], bound
            ):
                root.constrain(bound)

    def _locked(
        self, edits: list[FileEdit], names: set[str], change: StackChange
    ) -> tuple[FileEdit, dict[str, str]]:
        """Lock a mirror of the project, with these packages at their versions on this platform."""
        self._say(f"Locking {self._folder} with uv")
        before = EditedText.read(self._lock)
        here = " and ".join(f"{name} == '{change.markers[name]}'" for name in _OF_A_PLATFORM)
        pins = (Pin(name, change.versions[name]) for name in sorted(names))
        flags = [f"--upgrade-package={pin.strict} ; {here}" for pin in pins]
        # uv finds them by their names in the project, which may be links.
        paths = [*self._manifests, self._lock]
        contents = dict(zip(paths, [*(edit.after for edit in edits), before.data], strict=True))
        with mirrored(contents) as place:
            project = (f"--project={place(self._folder)}", f"--python={change.python}")
            try:
                self._uv.ask("lock the project", "lock", *project, *flags)
            except UvFailed as failure:
                message = (
                    f"uv cannot lock {self._folder} with this stack; --venv-only leaves it out"
                )
                raise RepairError(message, details=failure.details) from None
            after = place(self._lock).read_bytes()
            now = parse_versions(exported(place(self._lock), self._uv)).pins
        return FileEdit(str(before.path), before.data, after), _versions(now, change.markers)

    def _on_what_differs(self, locked: Mapping[str, str], change: StackChange) -> Iterator[str]:
        if "vllm" not in locked:
            yield f"{self._folder} does not require vLLM, so uv sync would remove it"
        others = [
            f"{name} to {version}"
            for name, version in sorted(locked.items())
            if parse_version(change.versions.get(name, version)) != parse_version(version)
        ]
        if others:
            more = f" and {len(others) - _MOST_NAMED} more" if others[_MOST_NAMED:] else ""
            yield f"uv sync will move {', '.join(others[:_MOST_NAMED])}{more}, as uv.lock has them"

    @cached_property
    def _pins(self) -> tuple[Pin, ...]:
        return parse_versions(exported(self._lock, self._uv)).pins

    @cached_property
    def _manifests(self) -> list[Path]:
        """The root's `pyproject.toml`, and those of a workspace's members."""
        text = EditedText.read(self._lock).text
        try:
            # Parsing takes a quarter of a second, and most projects have no members.
            lock = toml.decode(text if "members" in text else "", type=_UvLock)
        except (DecodeError, RecursionError) as error:
            raise RepairError(
                f"{self._lock} cannot be read: {error}; --venv-only leaves it out"
            ) from None
        members = (
            p.source for p in lock.package if lock.manifest and p.name in lock.manifest.members
        )
        folders = (source.get("editable") or source.get("virtual") or "." for source in members)
        paths = (os.path.normpath(self._folder / f / "pyproject.toml") for f in (".", *folders))
        return list(map(Path, dict.fromkeys(paths)))

    def _projects(self) -> list[Pyproject]:
        return list(map(Pyproject, self._manifests))


def _versions(pins: tuple[Pin, ...], markers: dict[str, str]) -> dict[str, str]:
    return {pin.name: pin.version for pin in pins if pin.applies_to(markers)}


def _is_met(bound: Bound, locked: Mapping[str, str], has_vllm: bool) -> bool:
    if bound.name not in locked:
        return not (bound.is_addition and has_vllm)
    return bool(satisfies(locked[bound.name], bound.specifier))
