"""Edit a `pyproject.toml`, with its comments and layout kept."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import Requirement
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Array, String

from doctor.repair.errors import RepairError
from doctor.repair.homes.declared import declared, has_to_go, refitted
from doctor.repair.homes.edited_text import EditedText
from doctor.repair.homes.home import StackChange
from doctor.repair.locks.wishes import Bound
from doctor.repair.plan import FileEdit

_CONSTRAINTS = "constraint-dependencies"


class Pyproject:
    """One project's file. The tables are those of uv's "Managing dependencies"."""

    def __init__(self, path: Path) -> None:
        self._file = EditedText.read(path)
        try:
            self._document: Any = tomlkit.parse(self._file.text)
        except (TOMLKitError, RecursionError) as error:
            raise RepairError(
                f"{path} is not valid TOML: {error}; --venv-only leaves it out"
            ) from None

    def dependencies(self, markers: dict[str, str]) -> list[Requirement]:
        """Those of the project itself, of its extras and of its groups."""
        return _applying(self._dependency_arrays(), markers)

    def constraints(self, markers: dict[str, str]) -> list[Requirement]:
        return _applying(self._constraint_arrays(), markers)

    def refit(self, change: StackChange) -> None:
        """Make every requirement allow the new versions. A constraint with nothing left goes."""
        constraints = list(self._constraint_arrays())
        for array in (*self._dependency_arrays(), *constraints):
            for index in reversed(range(len(array))):
                if not (requirement := declared(array[index], change.markers)):
                    continue
                text = refitted(str(array[index]), requirement, change)
                is_void = text != array[index] and not Requirement(text).specifier
                is_left = has_to_go(requirement, change)
                if (is_void and any(array is other for other in constraints)) or is_left:
                    del array[index]
                elif text != array[index]:
                    array[index] = _like(array[index], text)

    def require(self, requirement: Requirement, markers: dict[str, str]) -> None:
        """Add a dependency, or with its range and extras replace one of the same name."""
        array = self._array("project", "dependencies")
        for index, text in enumerate(array):
            present = declared(text, markers)
            if present and present.name == requirement.name:
                new = Requirement(str(requirement))
                new.extras |= present.extras
                new.marker = new.marker or present.marker
                new.specifier = new.specifier or present.specifier
                if new != present:
                    array[index] = _like(text, str(new))
                return
        array.append(str(requirement))

    def constrain(self, bound: Bound) -> None:
        array = self._array("tool", "uv", _CONSTRAINTS)
        if array and "\n" not in array.as_string():
            array.append(str(bound))
            return
        is_new = not array
        array.add_line(str(bound), comment=f"Otherwise {bound.effect}." if bound.effect else None)
        if is_new:
            array.add_line(indent="")

    def edit(self) -> FileEdit:
        return self._file.edit(tomlkit.dumps(self._document))

    def _dependency_arrays(self) -> Iterator[Array]:
        extras, groups = self._at("project", "optional-dependencies"), self._at("dependency-groups")
        named = (
            a for table in (extras, groups) if isinstance(table, Mapping) for a in table.values()
        )
        arrays = (self._at("project", "dependencies"), self._at("tool", "uv", "dev-dependencies"))
        return (array for array in (*arrays, *named) if isinstance(array, Array))

    def _constraint_arrays(self) -> Iterator[Array]:
        arrays = (self._at("tool", "uv", key) for key in (_CONSTRAINTS, "override-dependencies"))
        return (array for array in arrays if isinstance(array, Array))

    def _at(self, *keys: str) -> Any:
        value = self._document
        for key in keys:
            value = value.get(key) if isinstance(value, Mapping) else None
        return value

    def _array(self, *keys: str) -> Array:
        """Return the array at these keys, which is made if it is not there."""
        if keys[0] == "project" and keys[1] in (self._at("project", "dynamic") or ()):
            raise RepairError(
                f"the dependencies in {self._file.path} are dynamic; name their file with "
                "--requirements, or give --venv-only"
            )
        if keys[0] == "project" and self._at("project") is None:
            # The root of a workspace need not be a project.
            keys = ("dependency-groups", "dev")
        for depth, key in enumerate(keys):
            if self._at(*keys[: depth + 1]) is None:
                is_last = depth == len(keys) - 1
                new = tomlkit.array() if is_last else tomlkit.table(depth < len(keys) - 2)
                self._at(*keys[:depth])[key] = new
        if not isinstance(array := self._at(*keys), Array):
            raise RepairError(f"{'.'.join(keys)} in {self._file.path} is not a list")
        return array


def _applying(arrays: Iterator[Array], markers: dict[str, str]) -> list[Requirement]:
    return [found for array in arrays for text in array if (found := declared(text, markers))]


def _like(old: String, text: str) -> String:
    """Keep the kind of quotes."""
    return tomlkit.string(text, literal=old.as_string().startswith("'") and "'" not in text)
