"""What `fix` means to do, and what came of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from doctor.analysis.stacks.model_needs import ModelNeeds
from doctor.data.cuda_compat import CudaCompat
from doctor.findings import Finding
from doctor.remedies.instructions import Instructions
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.wishes import Wishes
from doctor.snapshot.packages import Distribution
from doctor.snapshot.secrets import without_credentials


class StackRequest(NamedTuple):
    """The stack that the flags ask for.

    With no target, release or lock, it is the smallest change that clears the findings.
    """

    target: str | None = None
    vllm: str | None = None
    lock: str | None = None
    python: str | None = None
    force: bool = False
    despite_faults: bool = False
    """Take a given lock although it is known not to work."""
    packages: tuple[str, ...] = ()
    """Further requirements (`--with`)."""
    model: ModelNeeds | None = None
    cuda_compat: bool = False
    nvcc: bool = False
    wishes: Wishes = Wishes()

    @property
    def names_a_stack(self) -> bool:
        return any(value is not None for value in self[:3])

    @property
    def asks_for_more(self) -> bool:
        return bool(self.packages or self.model or self.cuda_compat or self.nvcc)

    @property
    def flags(self) -> tuple[str, ...]:
        pairs = [
            *zip(("--target", "--vllm", "--lock", "--python-version"), self, strict=False),
            *(("--with", without_credentials(package)) for package in self.packages),
        ]
        return tuple(word for flag, value in pairs if value for word in (flag, str(value)))


class PackageChange(NamedTuple):
    """A package's version before and after. None means that it is not installed."""

    name: str
    before: str | None
    after: str | None


class LeftOut(NamedTuple):
    """A package of the old venv that the new one cannot have."""

    package: Distribution
    reason: str


class OwnFile(NamedTuple):
    """A file or folder that no installer put into the old venv, and that the new one gets."""

    source: str
    name: str
    """Its path from site-packages if it is in a package's folder, and otherwise from the venv."""
    in_package: bool


class NotCarried(NamedTuple):
    """Files of the old venv that the new one does not get, for one reason."""

    names: tuple[str, ...]
    reason: str


class NewVenv(NamedTuple):
    """The venv that will be built, and how it differs from the old one."""

    lock: Lock
    python: str
    interpreter: str | None
    """None if uv is to fetch it."""
    python_before: str | None
    changes: tuple[PackageChange, ...]
    carried: tuple[Distribution, ...]
    """The packages that are copied from the old venv as they are."""
    left_out: tuple[LeftOut, ...]
    disk_needed: int
    """An upper bound in bytes, or 0 if the lock gives no size."""
    disk_free: int
    own_files: tuple[OwnFile, ...] = ()
    not_carried: tuple[NotCarried, ...] = ()
    lost_access: tuple[str, ...] = ()
    """What it will not keep of the old venv's owners and permissions."""
    shares_cache: bool = True
    """False if its files need other permissions than those in uv's cache have."""


class InPlace(NamedTuple):
    """The packages that are replaced in an environment, while the others are not touched."""

    python: str
    site: str
    """The folder that the new ones go to."""
    incoming: Lock
    outgoing: tuple[Distribution, ...] = ()
    changes: tuple[PackageChange, ...] = ()


class CudaParts(NamedTuple):
    """What is added to the environment from outside the package index."""

    compat: CudaCompat | None = None
    nvcc: tuple[int, int] | None = None
    """The CUDA version of a compiler."""


class FileEdit(NamedTuple):
    """A change to one of the user's files, from which the environment is installed."""

    path: str
    before: bytes
    after: bytes
    summary: str = ""
    """Stands for the diff of a file that a tool writes."""


class VariableChange(NamedTuple):
    """The variables that the venv will override to clear one finding."""

    finding: Finding
    values: dict[str, str]
    """An empty value unsets the variable."""
    overrides: list[dict[str, Any]]


class Plan(NamedTuple):
    """What `fix` will do to an environment, and to the files that it is installed from."""

    venv: str
    exists: bool
    new: NewVenv | None = None
    variables: tuple[VariableChange, ...] = ()
    clears: tuple[Finding, ...] = ()
    """The findings that the new venv is for."""
    unfixable: tuple[Finding, ...] = ()
    """The findings that `fix` cannot clear."""
    notes: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()
    """Why the check that it rests on is incomplete."""
    culprits: str = ""
    """The installed packages that trials have shown to stop vLLM."""
    rehearsed: str = ""
    """What a rehearsal showed of a venv that stays as it is."""
    in_place: InPlace | None = None
    """In place of `new`."""
    cuda: CudaParts = CudaParts()
    edits: tuple[FileEdit, ...] = ()
    by_hand: tuple[Instructions, ...] = ()
    """What keeps another tool from undoing the change."""
    stack: Mapping[str, str] = {}
    """The versions that the environment will have, by name."""
    subject: tuple[str, ...] = ()
    """The flags that name this environment to `fix`."""
    added: tuple[str, ...] = ()
    """The requirements of `--with`."""
    today: str = ""

    @property
    def changes(self) -> tuple[PackageChange, ...]:
        packages = self.new or self.in_place
        return packages.changes if packages else ()

    @property
    def changes_packages(self) -> bool:
        return bool(self.new or self.in_place)

    @property
    def does_something(self) -> bool:
        return bool(self.changes_packages or self.variables or self.edits)


class RepairResult(NamedTuple):
    """What `fix` did, and the findings that remain."""

    saved_lock: str | None = None
    kept: str | None = None
    """The folder to which the old venv, or the replaced files, were moved."""
    left_out: tuple[LeftOut, ...] = ()
    variables: tuple[VariableChange, ...] = ()
    verified: str = ""
    remaining: tuple[Finding, ...] = ()
    not_carried: tuple[NotCarried, ...] = ()
