"""Edit one requirements or constraints file, line by line.

Format: "Requirements File Format" in pip's manual.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement

from doctor.repair.homes.declared import (
    declared,
    exact_version,
    has_to_go,
    narrowed,
    refitted,
    with_specifier,
)
from doctor.repair.homes.edited_text import EditedText
from doctor.repair.homes.home import StackChange
from doctor.repair.locks.lock import Pin, one_line
from doctor.repair.locks.wishes import Bound
from doctor.repair.plan import FileEdit

# A line with those that continue it, and with the indented comments in which pip-compile and uv
# say what required it.
_ENTRY = re.compile(r"(?=[\s\S])(?:[^\n#]*\\\r?\n)*[^\n]*(?:\n[ \t]+#[^\n]*)*\n?")
_REQUIREMENT = re.compile(r"[^\n]*?(?=\s+(?:#|--|\\\s)|\s*(?:\n|\Z))")
_HASHES = re.compile(r"(?:(?:\s|\\\s)+--hash[=\s]\S+)+")
_INCLUDE = re.compile(r"\s*(-r|-c|--requirement|--constraint)[=\s]*([^\s#]+)")


class RequirementsFile:
    """`is_constraints` says that it only limits versions, and installs nothing."""

    def __init__(self, path: Path, *, is_constraints: bool) -> None:
        self.path, self.is_constraints = path, is_constraints
        self._file = EditedText.read(path)
        self._entries: list[str] = _ENTRY.findall(self._file.text)
        self.has_hashes = bool(_HASHES.search(self._file.text))

    def includes(self) -> Iterator[tuple[Path, bool]]:
        """Yield each local file that it names, and whether as constraints."""
        for found in filter(None, map(_INCLUDE.match, self._entries)):
            if not re.search(r"://|\$", found[2]):
                yield self.path.parent / found[2], self.is_constraints or "c" in found[1][:3]

    def requirements(self, markers: dict[str, str]) -> list[Requirement]:
        return [requirement for _, _, requirement in self._applying(markers)]

    def refit(self, change: StackChange) -> None:
        """Make every requirement allow the new versions, and drop those that have to go."""
        for index, text, requirement in self._applying(change.markers):
            if has_to_go(requirement, change):
                self._entries[index] = ""
            elif (new := refitted(text, requirement, change)) != text:
                self._replace(index, text, new, change.pin(requirement.name))

    def pin(self, pin: Pin, markers: dict[str, str]) -> bool:
        """Hold a package that the file names to one version. Returns whether it names it."""
        named = [found for found in self._applying(markers) if found[2].name == pin.name]
        for index, text, requirement in named:
            if not requirement.url and (pin.url or exact_version(requirement) != pin.version):
                self._replace(index, text, with_specifier(text, f"=={pin.version}"), pin)
        return bool(named)

    def narrow(self, bound: Bound, markers: dict[str, str]) -> bool:
        """Add a bound to the package's own line. Returns whether it has one."""
        for index, text, requirement in self._applying(markers):
            if requirement.name == bound.name and not requirement.url:
                self._replace(index, text, narrowed(text, bound.specifier), None)
                return True
        return False

    def append(self, requirement: str, hashes: tuple[str, ...] = (), comment: str = "") -> None:
        if not "".join(self._entries).endswith("\n") and any(self._entries):
            self._entries.append("\n")
        line = requirement + (_hash_lines(hashes) if self.has_hashes else "")
        self._entries.append(f"{line}  # {one_line(comment)}\n" if comment else f"{line}\n")

    def edit(self) -> FileEdit:
        return self._file.edit("".join(self._entries))

    def _applying(self, markers: dict[str, str]) -> list[tuple[int, str, Requirement]]:
        texts = (
            found[0] if (found := _REQUIREMENT.match(entry)) else "" for entry in self._entries
        )
        return [(i, t, r) for i, t in enumerate(texts) if (r := declared(t, markers))]

    def _replace(self, index: int, old: str, new: str, pin: Pin | None) -> None:
        rest = self._entries[index].removeprefix(old)
        if pin and pin.url:
            new = with_specifier(new, f" @ {pin.url} ").rstrip()
        if pin:
            rest = _HASHES.sub(lambda _: _hash_lines(pin.hashes), rest, count=1)
        self._entries[index] = new + rest


def _hash_lines(hashes: tuple[str, ...]) -> str:
    return "".join(f" \\\n    --hash={digest}" for digest in hashes)
