"""Find the files that `fix` has to mend along with an environment."""

from pathlib import Path

from doctor.app.fix_session import FixOptions
from doctor.collect.runtime.context import Context
from doctor.remedies.instructions import Instructions
from doctor.repair.homes.find import other_project_of, requirements_beside, uv_project_of
from doctor.repair.homes.home import Home
from doctor.repair.homes.requirements import RequirementFiles
from doctor.repair.lock_builder import LockBuilder
from doctor.repair.venvs.destination import Destination


class Homes:
    """What the flags and the environment's place say of where it is installed from."""

    def __init__(self, options: FixOptions, place: Destination, context: Context) -> None:
        self._offline = options.offline
        self._given = [Path(path).expanduser().absolute() for path in options.requirements]
        is_open = not (options.venv_only or self._given or options.dest)
        self.uv_project = uv_project_of(place.venv, context) if is_open else None
        self.other = other_project_of(place.venv, context) if is_open else None
        has_none = is_open and not (self.uv_project or self.other or place.file_by_file)
        self._beside = requirements_beside(place.venv) if has_none else []

    def __bool__(self) -> bool:
        return bool(self._given or self.uv_project or self.other)

    def home(self, builder: LockBuilder) -> Home | None:
        if self._given:
            return RequirementFiles(self._given, builder.uv)
        if self.uv_project:
            from doctor.repair.homes.uv_project import UvProject

            return UvProject(self.uv_project, builder.say, offline=self._offline)
        return self.other

    @property
    def question(self) -> str | None:
        """On the requirements files beside the venv, if there are any."""
        names = ", ".join(path.name for path in self._beside)
        return f"A reinstall from {names} may undo a change. Mend that too?" if names else None

    def accept(self) -> None:
        self._given, self._beside = self._beside, []

    def offer(self, subject: tuple[str, ...]) -> tuple[Instructions, ...]:
        flags = [word for path in self._beside for word in ("--requirements", str(path))]
        summary = "A reinstall from the files beside the venv may undo this. To mend them too, run"
        command = ("vllm-doctor", "fix", *subject, *flags)
        return (Instructions(summary, (command,)),) if flags else ()
