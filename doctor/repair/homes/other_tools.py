"""Projects of Poetry, PDM and pixi. Their files are theirs to write, so each gets a command."""

from pathlib import Path
from typing import NamedTuple

from doctor.remedies.actions import Argv
from doctor.remedies.instructions import Instructions
from doctor.repair.homes.home import HomePlan, StackChange
from doctor.repair.locks.wishes import Wishes


class OtherProject(NamedTuple):
    """A project in `folder`, and the tool that installs its environment."""

    tool: str
    folder: Path
    feature: str | None = None
    """The name of a pixi environment other than the default one."""

    def python(self, present: str | None) -> str | None:
        return present

    def wishes(self, markers: dict[str, str]) -> Wishes:
        return Wishes()

    def plan(self, change: StackChange) -> HomePlan:
        if not change.moved:
            return HomePlan()
        wanted = [change.pin("vllm").requirement, *change.added, *map(str, change.bounds)]
        summary = f"{self.tool} installs from its own lock. To mend that, run"
        return HomePlan(by_hand=(Instructions(summary, ((*self._add, *wanted),)),))

    @property
    def _add(self) -> Argv:
        """From each tool's `add --help`."""
        folder = str(self.folder)
        feature = ("--feature", self.feature) if self.feature else ()
        return {
            "Poetry": ("poetry", "--directory", folder, "add"),
            "PDM": ("pdm", "add", "--project", folder),
            "pixi": ("pixi", "add", "--manifest-path", folder, *feature, "--pypi"),
        }[self.tool]
