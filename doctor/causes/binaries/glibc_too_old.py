"""A binary was built for a newer glibc than this system has.

Seen as: ``version `GLIBC_2.32' not found``
Remedy: use a newer operating system or a container. Never replace glibc by hand.
Source: the versions that the binary asks for and those that the system's libc defines.
"""

from collections.abc import Iterator

from doctor.analysis.link_faults import (
    evidence,
    faults_of,
    newest_missing_version,
    short_path,
    worst,
)
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.paths import package_of
from doctor.findings import Cause, Clue, Finding, Match, Priority, Role, Severity, Tag
from doctor.remedies.actions import Remedy
from doctor.snapshot.cuda import dotted, major_minor
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot
from doctor.snapshot.release import ChosenRelease
from doctor.symptoms.installers import NO_WHEEL

cause = Cause(
    "glibc-too-old",
    __doc__,
    order=90,
    tags=Tag.DEPENDS_ON_RELEASE
    | Tag.INCOMPATIBLE_MACHINE
    | Tag.BREAKS_IMPORT
    | Tag.BREAKS_EXTENSION,
    priority=Priority.LIBRARY_VERSION,
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    if release := snapshot.published:
        yield from _of_a_release(snapshot, release)
    elif faults := faults_of(snapshot, "old-glibc"):
        needed = newest_missing_version(faults).removeprefix("GLIBC_")
        host = snapshot.host.value
        has = f", but this system has {host.glibc}" if host and host.glibc else ""
        package = faults[0].binary.package
        yield Finding(
            worst(faults),
            f"{package} needs glibc {needed}{has}",
            evidence(faults),
            Remedy(
                f"Run it in a container or on a system with glibc {needed} or newer, or build "
                f"{package} from source here. Do not replace glibc by hand"
            ),
        )


@cause.signature(
    "version `GLIBC_",
    "GLIBC_2.",
    example="ImportError: /lib64/libm.so.6: version `GLIBC_2.29' not found",
    role=Role.FATAL,
)
def _missing_version(ctx: MatchContext) -> Match | None:
    if not (needed := ctx.find(r"GLIBC_(\d+\.\d+)\W{0,3}not found")):
        return None
    user = ctx.find(r"required by ([^\s)]+)") or ""
    return Match(
        f"{short_path(user) or 'A library'} needs glibc {needed}, which is newer than this "
        "system's",
        Remedy(
            f"Use a container or an operating system with glibc {needed} or newer, or a build of "
            "that package for older ones. Never replace glibc by hand"
        ),
        role=None if package_of(user) in ("vllm", "torch") else Role.ERROR,
    )


@cause.symptom(
    NO_WHEEL,
    "glibc",
    example="error: no wheel for the current platform: on Linux (`manylinux_2_28_x86_64`), "
    "only `manylinux_2_31_x86_64`",
)
def _no_wheel(ctx: MatchContext, clue: Clue[str]) -> Match:
    remedy = Remedy("Use a container or a newer operating system. Never replace glibc by hand")
    return Match(f"The wheels need glibc {clue.name}, and this system has {clue.found}", remedy)


def _of_a_release(snapshot: Snapshot, release: ChosenRelease) -> Iterator[Finding]:
    if snapshot.container:
        return
    needed, present = release.wheels.require().glibc, snapshot.host.require().glibc
    if (level := major_minor(present or "")) is None:
        raise NotKnown("this system's glibc is not known")
    if level < needed:
        yield Finding(
            Severity.ERROR,
            f"vLLM {release.version} needs glibc {dotted(needed)}, but this system has {present}",
            ("That is for its published wheel and those that it pins",),
            Remedy("Run it in a container"),
        )
