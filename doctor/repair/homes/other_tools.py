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

    def python(self, present: str | None) -> str | None:
        return present

    def wishes(self, markers: dict[str, str]) -> Wishes:
        return Wishes()

    def plan(self, change: StackChange) -> HomePlan:
        if not (change.moved or change.unwanted):
            return HomePlan()
        wanted = [change.pin("vllm").requirement, *change.added, *map(str, change.bounds)]
        summary = f"{self.tool} installs from its own lock. To mend that, run"
        commands = [(*self.command("add"), *wanted)]
        commands += [(*self.command("remove"), *sorted(change.unwanted))] if change.unwanted else []
        return HomePlan(by_hand=(Instructions(summary, tuple(commands)),))

    def command(self, verb: str) -> Argv:
        """From each tool's `--help`."""
        folder = str(self.folder)
        return {
            "Poetry": ("poetry", "--directory", folder, verb),
            "PDM": ("pdm", verb, "--project", folder),
            "pixi": ("pixi", verb, "--manifest-path", folder, "--pypi"),
        }[self.tool]
