"""The records of the release table: what each build of vLLM needs of a machine."""

from __future__ import annotations

from doctor.snapshot.fact import Record
from doctor.snapshot.kernels import KernelFile


class WheelBinaries(Record, frozen=True):
    """What the shared objects of one wheel need and hold."""

    cuda_major: int
    """The major version of the CUDA runtime that they link, or 0 if they link none."""
    glibc: tuple[int, int]
    kernels: tuple[KernelFile, ...]
    cuda: tuple[int, int] | None = None
    """For torch the runtime that it brings; for the others the compiler, as their PTX tells."""


class Release(Record, frozen=True):
    """One published version of vLLM."""

    version: str
    vllm: WheelBinaries
    date: str = ""
    pythons: tuple[str, ...] = ()
    """The Python versions for which it and all that it pins have wheels."""
    pins: dict[str, str] = {}
    """The versions of torch and xFormers that it requires."""


class ReleaseTable(Record, frozen=True):
    """The contents of `data/releases.json`, read from the x86-64 wheels on the default index."""

    made: str
    releases: tuple[Release, ...]
    """Oldest first."""
    companions: dict[str, WheelBinaries]
    """The wheels of torch and xFormers, by `name==version`."""


class Build(Record, frozen=True):
    """A vLLM with the packages whose kernels it runs."""

    version: str
    wheels: dict[str, WheelBinaries]

    @property
    def cuda_major(self) -> int:
        return max(wheel.cuda_major for wheel in self.wheels.values())

    @property
    def kernels(self) -> tuple[KernelFile, ...]:
        return tuple(file for wheel in self.wheels.values() for file in wheel.kernels)

    @property
    def glibc(self) -> tuple[int, int]:
        return max(wheel.glibc for wheel in self.wheels.values())

    def without_kernels(self) -> Build:
        return Build(self.version, {"vllm": WheelBinaries(self.cuda_major, self.glibc, ())})
