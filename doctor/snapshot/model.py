"""The Snapshot: every fact that a rule may ask for."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from doctor.snapshot.capabilities import ServeParser, Support
from doctor.snapshot.code import Caller, Code
from doctor.snapshot.deployment import Deployment
from doctor.snapshot.fact import Fact, known, unknown
from doctor.snapshot.kernels import KernelFile
from doctor.snapshot.launch_spec import Container, LaunchFacts
from doctor.snapshot.linkage import Linkage
from doctor.snapshot.log import Log
from doctor.snapshot.machine import (
    Driver,
    DriverLibrary,
    Gpu,
    Host,
    NvmlFault,
    NvSwitches,
    PeerLink,
    Toolkit,
)
from doctor.snapshot.packages import Distribution, MissingFiles, NumpyUser, TorchBuild, VllmBuild
from doctor.snapshot.python import ChosenPython, Interpreter, VllmImports
from doctor.snapshot.rehearsal import Rehearsal
from doctor.snapshot.release import ChosenRelease
from doctor.snapshot.remote import Remote
from doctor.snapshot.runtime import Caches, JitTools, LaunchOrigin, VllmVariable
from doctor.snapshot.trials import Trial

_NOT_GATHERED: Fact[Any] = unknown("this snapshot does not hold that fact")
ENVIRONMENT_FACTS = (
    "vllm_variables", "jit_tools", "caches", "toolkits", "vllm_imports", "distributions",
    "missing_files", "vllm", "torch", "numpy_users", "linkage", "kernel_files", "vllm_parser",
    "vllm_support",
)  # fmt: skip
"""Those that installing another vLLM would change, or judge differently."""


class Snapshot(Struct, frozen=True, kw_only=True, dict=True):
    """Any fact may be left out, as in an older file or a report that gives only a few."""

    taken_at: str = ""
    doctor_version: str = ""
    expected_gpus: int | None = None
    """From `--expect-gpus`."""
    deep: bool = False
    """Whether `--deep` was given."""
    remote: Remote | None = None
    """From `--image`, `--container`, `--pod` or `--ssh`."""
    log: Log | None = None
    """Set by `explain`. Pasted text tells only some of each fact."""

    serving: LaunchFacts | None = None
    """Set by `preflight`, for a launch."""
    code: Code | None = None
    """Set by `preflight`, for Python files."""
    release: ChosenRelease | None = None
    """Set by `preflight`, for `--vllm` or an official image."""
    described: str | None = None
    """Set by `preflight` where the launch's machine is not examined: what tells its GPUs."""

    # The launch context.
    target: Fact[ChosenPython] = _NOT_GATHERED
    cwd: Fact[str] = _NOT_GATHERED
    env: Fact[dict[str, str]] = _NOT_GATHERED
    uv: Fact[str] = _NOT_GATHERED
    """How a remedy can call uv."""
    launch: Fact[LaunchOrigin] = _NOT_GATHERED
    vllm_variables: Fact[tuple[VllmVariable, ...]] = _NOT_GATHERED
    jit_tools: Fact[JitTools] = _NOT_GATHERED
    caches: Fact[Caches] = _NOT_GATHERED

    # The environment.
    interpreter: Fact[Interpreter] = _NOT_GATHERED
    """Absent if it does not start."""
    vllm_imports: Fact[VllmImports] = _NOT_GATHERED
    distributions: Fact[tuple[Distribution, ...]] = _NOT_GATHERED
    """In the order of the import path, so that the first of a name is the one in use."""
    missing_files: Fact[tuple[MissingFiles, ...]] = _NOT_GATHERED
    vllm: Fact[VllmBuild] = _NOT_GATHERED
    torch: Fact[TorchBuild] = _NOT_GATHERED
    numpy_users: Fact[tuple[NumpyUser, ...]] = _NOT_GATHERED
    linkage: Fact[Linkage] = _NOT_GATHERED
    kernel_files: Fact[tuple[KernelFile, ...]] = _NOT_GATHERED
    callers: Fact[tuple[Caller, ...]] = _NOT_GATHERED
    vllm_parser: Fact[ServeParser] = _NOT_GATHERED
    vllm_support: Fact[Support] = _NOT_GATHERED
    """`check` has no use for these two, and does not gather them."""

    trials: Fact[tuple[Trial, ...]] = _NOT_GATHERED
    rehearsal: Fact[Rehearsal] = _NOT_GATHERED

    # The machine.
    driver: Fact[Driver] = _NOT_GATHERED
    driver_libraries: Fact[tuple[DriverLibrary, ...]] = _NOT_GATHERED
    """In the order of the loader's search."""
    nvml_faults: Fact[tuple[NvmlFault, ...]] = _NOT_GATHERED
    nvswitches: Fact[NvSwitches] = _NOT_GATHERED
    gpus: Fact[tuple[Gpu, ...]] = _NOT_GATHERED
    """All that NVML lists, whatever `CUDA_VISIBLE_DEVICES` says. Absent if there are none."""
    peer_links: Fact[tuple[PeerLink, ...]] = _NOT_GATHERED
    toolkits: Fact[tuple[Toolkit, ...]] = _NOT_GATHERED
    host: Fact[Host] = _NOT_GATHERED

    @property
    def published(self) -> ChosenRelease | None:
        """The release that is judged in place of an installed one, if there is one."""
        return None if self.release is None or self.release.is_installed else self.release

    @property
    def release_is_assumed(self) -> bool:
        """Nothing names the release that is judged."""
        return self.release is not None and self.release.is_assumed

    @property
    def container(self) -> Container | None:
        """The container that the launch starts, if it starts one."""
        return self.serving.command.container if self.serving else None

    @property
    def deployment(self) -> Deployment | None:
        """What the launch's file says, if it is written in one."""
        return self.serving.command.deployment if self.serving else None

    @property
    def is_image(self) -> bool:
        """Whether the facts are from inside an image, which ran with no GPU."""
        return self.remote is not None and self.remote.kind == "image"

    @property
    def is_pasted(self) -> bool:
        """Whether all the facts come from pasted text."""
        return self.log is not None and self.target.value is None

    def in_a_container(self, runtime: str) -> "Snapshot":
        """Say that the host is a container, since not every runtime leaves a sign of itself."""
        if (host := self.host.value) and not host.container:
            return replace(self, host=known(replace(host, container=runtime)))
        return self

    def facts(self) -> dict[str, Fact[Any]]:
        fields = ((name, getattr(self, name)) for name in self.__struct_fields__)
        return {name: value for name, value in fields if isinstance(value, Fact)}
