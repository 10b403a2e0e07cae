"""A later release of a dependency breaks this vLLM, although its metadata allows it.

It is an error where the break was reproduced and stops every server, otherwise a warning.

Seen as: `'_IncludedRouter' object has no attribute 'path'`, among others
Remedy: hold the dependency below the release that broke it.
Source: `doctor/data/drift.py`, where each entry names its report.
"""

import re
import sys
from collections.abc import Iterator

from doctor.analysis.drift import active_drift, within_vllm_range
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.owners import SCRIPT, owner_of
from doctor.analysis.packages import installed, vllm_distribution
from doctor.causes.binaries import torch_abi_mismatch
from doctor.causes.packages import transformers_too_new, transformers_too_old
from doctor.data.drift import Drift
from doctor.findings import Cause, Clue, Finding, Match, Priority, Severity, Tag
from doctor.remedies.actions import InstallVllm, Remedy, RunDoctor
from doctor.remedies.packages import require
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import normalized
from doctor.symptoms.drift import KNOWN_DRIFT_ERROR
from doctor.symptoms.imports import FAILED_IMPORT

cause = Cause(
    "dependency-drift",
    __doc__,
    order=190,
    tags=Tag.FIXED_BY_PACKAGES | Tag.BREAKS_IMPORT,
    priority=Priority.DEPENDENCY,
)

_NO_DEPENDENCY = ("vllm", "transformers-modules")


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    for drift in active_drift(snapshot):
        if drift.package != "transformers":
            yield drift_finding(snapshot, [drift])


@cause.symptom(
    KNOWN_DRIFT_ERROR,
    "other",
    example="AttributeError: '_IncludedRouter' object has no attribute 'path'",
)
def _known_error(ctx: MatchContext, clue: Clue[str]) -> Match:
    title = f"The installed {ctx.with_version(clue.package)} breaks {ctx.this_vllm}"
    return Match(title, go_back(ctx, clue.package, clue.name), clue.evidence)


@cause.signature(
    "Numba needs NumPy", example="ImportError: Numba needs NumPy 2.4 or less. Got NumPy 2.5."
)
def _numpy_for_numba(ctx: MatchContext) -> Match | None:
    found = re.search(r"NumPy (\d)\.(\d{1,2}) or less", ctx.text)
    if not found:
        return None
    bound = f"<{found[1]}.{int(found[2]) + 1}"
    remedy = require(ctx.snapshot, f"Go back to numpy{bound}", {"numpy": bound})
    return Match("numpy is newer than the installed numba accepts", remedy)


@cause.symptom(
    FAILED_IMPORT,
    "dependency",
    example="ImportError: cannot import name 'Guide' from 'outlines.fsm'",
)
def lacks_a_name(ctx: MatchContext, clue: Clue[str]) -> Match:
    """Describe an installed package that lacks what another imports from it."""
    user = clue.user or "the program"
    return Match(
        f"The installed {clue.package} has no {clue.name}, which {user} expects of it",
        Remedy("Install the version of it that this vLLM was released with", [RunDoctor("fix")]),
        follows=(torch_abi_mismatch.cause, transformers_too_new.cause, transformers_too_old.cause),
    )


@cause.inference(
    example="ImportError: cannot import name 'Zebra' from 'peft' (/v/site-packages/peft/a.py)",
    priority=Priority.MISSING_MODULE,
)
def _any_package_lacks_a_name(ctx: MatchContext) -> Match | None:
    name = ctx.find(r"(?:import name|module '[\w.]+' has no attribute) '(\w+)")
    package = ctx.find(r"-packages/(\w+)[^ ]*\)") or ctx.find(r"module '(\w+)")
    if module := ctx.find(r"No module named '(\w+\.[\w.]+)'"):
        name, package = module, module.partition(".")[0]
    user = owner_of(ctx)
    if not (name and package) or ctx.has("partially initialized") or user == SCRIPT:
        return None
    if package in sys.stdlib_module_names or normalized(package) in (*_NO_DEPENDENCY, user):
        return None
    return lacks_a_name(ctx, Clue("dependency", name, user or "", normalized(package)))


def go_back(ctx: MatchContext, package: str, bound: str) -> Remedy:
    """Hold a package to `bound`, which is empty if no version of it is known to work."""
    if not bound:
        summary = f"Use an older {package}, or a newer vLLM"
        return Remedy(summary, [InstallVllm(newer=True)])
    return require(ctx.snapshot, f"Install {package}{bound}, or use a newer vLLM", {package: bound})


def drift_finding(snapshot: Snapshot, hits: list[Drift]) -> Finding:
    """One finding for the known breaks of one package."""
    drift, packages = hits[-1], installed(snapshot)
    name, vllm = drift.package, vllm_distribution(snapshot)
    lines = [f"With {name}{d.broken}, {d.effect}: {d.error_text}" for d in hits]
    if drift.only_with:
        other = packages[drift.only_with[0]]
        lines.append(f"That happens with {other.name} {other.version}, which is installed")
    lines.append(f"Reported in {', '.join(d.source for d in hits)}")
    wanted = within_vllm_range(snapshot, name, ",".join(d.bound for d in hits))
    return Finding(
        Severity.error_if(any(d.certain for d in hits)),
        f"{name} {packages[name].version} is too new for vLLM {vllm.version}",
        tuple(lines),
        require(snapshot, f"Go back to {name}{drift.bound}", {name: wanted}),
    )
