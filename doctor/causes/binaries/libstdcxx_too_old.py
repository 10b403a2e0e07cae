"""The C++ runtime that gets loaded is older than a binary needs.

Often a newer one is at hand, and an old conda environment or compiler on `LD_LIBRARY_PATH`
is found first.

Seen as: ``libstdc++.so.6: version `GLIBCXX_3.4.32' not found``, or `CXXABI_1.3.15`
Remedy: let the newer copy win, or update it with conda or the system's package manager.
Source: the versions that the binary asks for and those that the loaded copy defines.
"""

import re
from collections.abc import Iterator

from doctor.analysis.link_faults import (
    better_copy,
    evidence,
    faults_of,
    file_name,
    newest_missing_version,
    worst,
)
from doctor.analysis.logs.context import MatchContext
from doctor.findings import Cause, Clue, Finding, Match, Priority, Tag
from doctor.remedies.actions import Remedy, Run
from doctor.remedies.system import install_system_library
from doctor.remedies.variables import with_first
from doctor.snapshot.model import Snapshot
from doctor.symptoms.loader import UNDEFINED_SYMBOL

cause = Cause(
    "libstdcxx-too-old",
    __doc__,
    order=100,
    tags=Tag.BREAKS_IMPORT | Tag.BREAKS_EXTENSION,
    priority=Priority.LIBRARY_VERSION,
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    if not (faults := faults_of(snapshot, "old-libstdcxx")):
        return
    path = faults[0].library
    faults = [fault for fault in faults if fault.library == path]
    name = file_name(path)
    interpreter = snapshot.interpreter.require()
    if better := better_copy(faults):
        # Only this file: the rest of its folder could displace libraries that work.
        remedy = with_first(snapshot, "LD_PRELOAD", better, f"Load {better} in its place")
    elif interpreter.kind == "conda":
        command = ("conda", "install", "--prefix", interpreter.prefix, "-c", "conda-forge")
        remedy = Remedy("Install conda's newer C++ runtime", [Run((*command, "libstdcxx-ng"))])
    else:
        remedy = install_system_library(
            snapshot, name, f"Update {name}; if the system has no newer one, use a container"
        )
    yield Finding(
        worst(faults),
        f"{faults[0].binary.package} needs {newest_missing_version(faults)}, and {path} is too old",
        evidence(faults),
        remedy,
    )


@cause.signature(
    "GLIBCXX_3",
    "CXXABI_1",
    example="ImportError: libstdc++.so.6: version `GLIBCXX_3.4.30' not found",
)
def _missing_version(ctx: MatchContext) -> Match | None:
    needed = ctx.find(r"((?:GLIBCXX|CXXABI)_[\d.]+)\W{0,3}not found")
    return _old_libstdcxx(ctx, needed) if needed else None


@cause.symptom(
    UNDEFINED_SYMBOL,
    "c++",
    example="ImportError: a.so: undefined symbol: _ZSt28__throw_bad_array_new_lengthv",
)
def _missing_symbol(ctx: MatchContext, clue: Clue[str]) -> Match:
    return _old_libstdcxx(ctx, clue.name)


def _old_libstdcxx(ctx: MatchContext, needed: str) -> Match:
    loaded = ctx.find(r"""([^\s'"(`]{0,400}libstdc\+\+\.so\.6)""") or "The libstdc++ in use"
    in_conda = re.search("conda|mamba|forge", loaded)
    advice = (
        "Update the environment's own: conda install -c conda-forge libstdcxx-ng"
        if in_conda
        else "In a conda environment, put its lib folder first on LD_LIBRARY_PATH. Elsewhere, "
        "update libstdc++ with the system's package manager"
    )
    title = f"{loaded} is too old: it lacks {needed}"
    return Match(title, Remedy(advice))
