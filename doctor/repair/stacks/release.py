"""What one build of vLLM needs of a machine."""

from __future__ import annotations

from doctor.snapshot.fact import Record
from doctor.snapshot.kernels import KernelFile


class Part(Record, frozen=True):
    """What was read from one wheel."""

    cuda_major: int
    """Of the runtime that it links; 0 if none."""
    glibc: tuple[int, int]
    kernels: tuple[KernelFile, ...]
    cuda: tuple[int, int] | None = None
    """For torch the runtime that it brings; for the others the compiler, as their PTX tells."""


class Release(Record, frozen=True):
    version: str
    vllm: Part
    date: str = ""
    pythons: tuple[str, ...] = ()
    """Those for which it and all that it pins have wheels."""
    pins: dict[str, str] = {}
    """The versions of torch and xFormers that it demands."""
    models: tuple[str, ...] = ()
    """Of the architectures that targets demand, those that it knows."""


class Table(Record, frozen=True):
    """Of the x86-64 wheels on the default index."""

    made: str
    releases: tuple[Release, ...]
    """Oldest first."""
    companions: dict[str, Part]
    """By `name==version`."""


class Build(Record, frozen=True):
    """A vLLM with the packages whose kernels it runs."""

    version: str
    parts: dict[str, Part]

    @property
    def cuda_major(self) -> int:
        return max(part.cuda_major for part in self.parts.values())

    @property
    def glibc(self) -> tuple[int, int]:
        return max(part.glibc for part in self.parts.values())
