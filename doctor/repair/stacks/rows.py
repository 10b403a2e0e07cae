"""What `targets` shows."""

from typing import NamedTuple

from doctor.data.advisories import Notice


class Newer(NamedTuple):
    """A newer release than a target's, for some of its GPUs on the same driver."""

    vllm: str
    released: str
    generations: tuple[str, ...]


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
    released: str | None = None
    newer: tuple[Newer, ...] = ()


class Overview(NamedTuple):
    """Every target, as the release table of `table_date` describes it."""

    table_date: str
    targets: tuple[TargetRow, ...]
    auto: str | None
    """The release that `auto` would take here."""
    auto_with_cuda_compat: str | None
    """The same with `--cuda-compat`, if that is a newer one."""
    advisories_date: str
