"""Facts about the GPU code in shared objects."""

from typing import Annotated

from msgspec import Meta

from doctor.snapshot.fact import Record

Arch = Annotated[str, Meta(pattern=r"^\d{1,10}[af]?$")]
"""As nvcc names it after `sm_`: `80`, `90a`, `100f`."""


class Ptx(Record, frozen=True):
    """Intermediate code, which the driver compiles for `arch` or a later GPU."""

    arch: Arch
    version: tuple[int, int]
    """Of the PTX language, which the driver has to know."""


class KernelSet(Record, frozen=True):
    """The fat binaries of one file that were compiled for the same architectures."""

    count: int
    machine_code: tuple[Arch, ...] = ()
    ptx: tuple[Ptx, ...] = ()


class KernelFile(Record, frozen=True):
    """The GPU code in one shared object."""

    package: str
    path: str
    sets: tuple[KernelSet, ...] = ()
    unreadable: str | None = None

    @property
    def module(self) -> str:
        return self.path.rpartition("/")[2].partition(".")[0]
