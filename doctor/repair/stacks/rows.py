"""What `targets` shows."""

from typing import NamedTuple

from doctor.data.advisories import Notice


class TargetRow(NamedTuple):
    """One target's versions and needs, and whether it suits this machine. None means unknown."""

    name: str
    vllm: str | None = None
    torch: str | None = None
    runtime_cuda: str | None = None
    kernel_cuda: str | None = None
    """The compiler of vLLM's own kernels."""
    least_driver: int | None = None
    """The oldest driver branch that runs it."""
    least_driver_cuda: str | None = None
    generations: tuple[str, ...] = ()
    pythons: tuple[str, ...] = ()
    glibc: str | None = None
    known_bugs: tuple[Notice, ...] = ()
    advisories: tuple[Notice, ...] = ()
    suits: bool | None = None
    why: str = ""


class Overview(NamedTuple):
    """Every target, as the release table of `table_date` describes it."""

    table_date: str
    targets: tuple[TargetRow, ...]
    auto: str | None
    """The release that `auto` would take here."""
