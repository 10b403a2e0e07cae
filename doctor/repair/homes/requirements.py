"""Requirements and constraints files, with those that they include."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from doctor.repair.errors import RepairError
from doctor.repair.homes.declared import exact_version, holds, ranges_of, with_specifier
from doctor.repair.homes.home import HomePlan, StackChange
from doctor.repair.homes.mirror import mirrored
from doctor.repair.homes.requirements_file import RequirementsFile
from doctor.repair.locks.requirements import parse_versions
from doctor.repair.locks.uv import Uv, UvFailed
from doctor.repair.locks.wishes import Bound, Wishes
from doctor.repair.plan import FileEdit
from doctor.repair.stacks.lock_faults import version_faults
from doctor.snapshot.packages import normalized

_MOST_FILES = 100


class RequirementFiles:
    """The files at `paths`. One with "constraint" in its name installs nothing."""

    def __init__(self, paths: Sequence[Path], uv: Uv) -> None:
        self._paths, self._uv = [Path(os.path.normpath(path)) for path in paths], uv

    def python(self, present: str | None) -> str | None:
        return None

    def wishes(self, markers: dict[str, str]) -> Wishes:
        files = [(file, file.requirements(markers)) for file in self._files()]
        pinned = {r.name: v for _, found in files for r in found if (v := exact_version(r))}
        # A full list of pins does not tell which of them are wanted for their own sake.
        ranges = (
            bound
            for file, found in files
            for bound in ranges_of(found, required=not (file.is_constraints or _is_full(found)))
        )
        return Wishes(tuple(ranges), pinned)

    def plan(self, change: StackChange) -> HomePlan:
        files, markers = self._files(), change.markers
        for file in files:
            file.refit(change)
        # Unpinned, a later install would take another release than the one that was verified.
        vllm = change.pin("vllm")
        naming = [file for file in files if file.pin(vllm, markers)]
        main = min(files, key=lambda file: (file.is_constraints, file not in naming))
        if not naming:
            main.append(vllm.requirement, vllm.hashes)
        for file in files:
            if file.has_hashes or _is_full(file.requirements(markers)):
                self._complete(file, files, change)
        notes = list(self._add(main, files, change))
        edits = [file.edit() for file in files]
        changed = tuple(edit for edit in edits if edit.before != edit.after)
        notes += self._verify(files, edits, change) if changed else ()
        return HomePlan(changed, tuple(notes))

    def _complete(
        self, file: RequirementsFile, files: list[RequirementsFile], change: StackChange
    ) -> None:
        """A file that pins every package has to pin the new ones too."""
        alike = [other for other in files if other.is_constraints == file.is_constraints]
        named = {r.name for other in alike for r in other.requirements(change.markers)}
        if "vllm" in named:
            wanted = change.moved | {bound.name for bound in change.bounds if bound.is_addition}
            for pin in map(change.pin, sorted((wanted & change.stack) - named)):
                file.append(pin.requirement, pin.hashes)

    def _add(
        self, main: RequirementsFile, files: list[RequirementsFile], change: StackChange
    ) -> Iterator[str]:
        """Add the bounds and `--with`, and yield a note on what constraints cannot install."""
        markers = change.markers
        installing = [file for file in files if not file.is_constraints]

        def requirements(among: list[RequirementsFile]) -> list[Requirement]:
            return [found for file in among for found in file.requirements(markers)]

        bounds = [*change.bounds]
        wanted = [*change.added, *(bound.name for bound in bounds if bound.is_addition)]
        for text, requirement in ((text, Requirement(text)) for text in wanted):
            name = normalized(requirement.name)
            present = [found for found in requirements(installing) if found.name == name]
            if name not in change.versions:
                continue
            if any(requirement.extras <= found.extras for found in present):
                bounds += [Bound(name, str(requirement.specifier))] if requirement.specifier else []
            elif main.is_constraints:
                yield f"{name} has to be installed too, which constraints cannot ask for"
            elif main.has_hashes and not requirement.url:
                main.append(
                    with_specifier(text, f"=={change.versions[name]}"), change.pin(name).hashes
                )
            elif requirement.specifier or requirement.url or text not in change.added:
                main.append(text)
            else:
                main.append(with_specifier(text, f"=={change.versions[name]}"))
        for bound in bounds:
            is_held = bound.is_addition or holds(requirements(files), bound)
            if not (is_held or any(file.narrow(bound, markers) for file in files)):
                main.append(str(bound), comment=bound.effect and f"Otherwise {bound.effect}.")
        for pin in map(change.pin, sorted(change.moved & change.stack)):
            if pin.url and not [file for file in files if file.pin(pin, markers)]:
                main.append(pin.requirement, pin.hashes)

    def _verify(
        self, files: list[RequirementsFile], edits: list[FileEdit], change: StackChange
    ) -> Iterator[str]:
        """Resolve the edited files as a later install would, and judge what that gives."""
        contents = {file.path: edit.after for file, edit in zip(files, edits, strict=True)}
        given = [file for file in files if file.path in self._paths]
        with mirrored(contents) as place:
            flags = [f"--python={change.python}", "--only-binary=:all:", *self._uv.sources.flags]
            flags += (f"--constraints={place(f.path).as_uri()}" for f in given if f.is_constraints)
            sources = [str(place(file.path)) for file in given if not file.is_constraints]
            try:
                text = self._uv.ask(
                    "resolve", "pip", "compile", *sources, "-", *flags, stdin="vllm"
                )
            except UvFailed as failure:
                reason = " ".join(failure.details[1:3]).removeprefix("cause: ") or failure
                yield f"A reinstall from these files could not be checked: {reason}"
                return
        if faults := [f.text for f in version_faults(parse_versions(text).pins) if f.fatal]:
            raise RepairError(f"a reinstall from the edited files would still fail: {faults[0]}")

    def _files(self) -> list[RequirementsFile]:
        queue = [(path, "constraint" in path.name.lower()) for path in self._paths]
        files: dict[Path, RequirementsFile] = {}
        for path, is_constraints in queue:
            if (real := path.resolve()) not in files:
                if len(files) == _MOST_FILES:
                    raise RepairError(f"{self._paths[0]} includes more than {_MOST_FILES} files")
                plain = Path(os.path.normpath(path))
                files[real] = RequirementsFile(plain, is_constraints=is_constraints)
                queue += files[real].includes()
        return list(files.values())


def _is_full(requirements: Sequence[Requirement]) -> bool:
    """Whether it looks like the output of `pip freeze` or of a compiler of requirements."""
    pinned = {r.name for r in requirements if r.url or exact_version(r)}
    has_cuda = any(name.startswith("nvidia-") for name in pinned)
    return has_cuda and "vllm" in pinned and all(r.name in pinned for r in requirements)
