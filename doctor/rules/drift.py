"""Dependencies whose version is known to break this vLLM, transformers above all."""

from __future__ import annotations

from collections.abc import Iterator

from doctor.analysis.drift import concerns_this_vllm, is_met
from doctor.analysis.packages import (
    installed,
    parse_version,
    requirement_of,
    satisfies,
    vllm_dependency_names,
    vllm_distribution,
)
from doctor.data.drift import KNOWN_DRIFT, Drift
from doctor.findings import Finding, Severity
from doctor.remedies.packages import install, within_vllm_range
from doctor.rules.rule import rule
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.log import NOT_TOLD
from doctor.snapshot.model import Snapshot


@rule("transformers-too-new")
def transformers_too_new(snapshot: Snapshot) -> Iterator[Finding]:
    """transformers is newer than this vLLM can work with.

    Older vLLM releases set no upper bound, so a fresh install gets a transformers that removed
    what they use, and `pip check` passes. That is an error. Going past a bound that vLLM does
    set is a warning: people do it on purpose for a new model, and it often works.

    Seen as: `has no attribute all_special_tokens_extended`, `'aimv2' is already used`
    Remedy: go back to an older transformers.
    Source: vllm-project/vllm#29686 and #22178, and the installed vLLM's source.
    """
    if hits := [d for d in _drift_that_applies(snapshot) if d.package == "transformers"]:
        yield _drift_finding(snapshot, hits)
    else:
        yield from _outside_declared_range(snapshot, too_old=False)


@rule("transformers-too-old")
def transformers_too_old(snapshot: Snapshot) -> Iterator[Finding]:
    """transformers is older than this vLLM requires.

    A major version behind is an error. Within the major version it is a warning: vLLM often
    starts, and only the newer models fail.

    Seen as: `cannot import name ... from 'transformers'`
    Remedy: upgrade transformers, within what this vLLM can work with.
    Source: `Requires-Dist` in vLLM's metadata.
    """
    yield from _outside_declared_range(snapshot, too_old=True)


@rule("dependency-drift")
def dependency_drift(snapshot: Snapshot) -> Iterator[Finding]:
    """A later release of a dependency breaks this vLLM, although its metadata allows it.

    It is an error where the break was reproduced and stops every server, otherwise a warning.

    Seen as: `'_IncludedRouter' object has no attribute 'path'`, among others
    Remedy: hold the dependency below the release that broke it.
    Source: `doctor/data/drift.py`, where each entry names its report.
    """
    for drift in _drift_that_applies(snapshot):
        if drift.package != "transformers":
            yield _drift_finding(snapshot, [drift])


def _drift_that_applies(snapshot: Snapshot) -> Iterator[Drift]:
    vllm, packages = vllm_distribution(snapshot), installed(snapshot)
    if snapshot.log and "dev" in vllm.version:
        raise NotKnown("the version of a development build does not tell which code it has")
    # A pasted list does not say who requires what.
    ours = packages.keys() if snapshot.log else vllm_dependency_names(snapshot)
    versions = {name: packages[name].version for name in ours & packages.keys()}
    for drift in KNOWN_DRIFT:
        if (
            not drift.only_in_locks
            and concerns_this_vllm(snapshot, drift)
            and is_met(drift, versions)
        ):
            yield drift


def _drift_finding(snapshot: Snapshot, hits: list[Drift]) -> Finding:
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
        install(snapshot, f"Go back to {name}{drift.bound}", {name: wanted}),
    )


def _outside_declared_range(snapshot: Snapshot, *, too_old: bool) -> Iterator[Finding]:
    vllm = vllm_distribution(snapshot)
    transformers = installed(snapshot).get("transformers")
    if transformers is None:
        raise NotKnown(NOT_TOLD if snapshot.log else "transformers is not installed")
    demand = requirement_of(snapshot, "vllm", "transformers")
    if snapshot.log and not demand:
        raise NotKnown(NOT_TOLD)
    version = parse_version(transformers.version)
    if not demand or not version or satisfies(transformers.version, demand.specifier):
        return
    bounds = [
        (clause.operator, parse_version(clause.version.removesuffix(".*")))
        for clause in demand.specifier
        if not clause.contains(version, prereleases=True)
    ]
    floors = [b for operator, b in bounds if b and operator[0] in ">=~" and version <= b]
    if too_old != bool(floors):
        return
    far_behind = any(version.major < floor.major for floor in floors)
    how = "older" if too_old else "newer"
    ruled_out = all(operator == "!=" for operator, _ in bounds)
    relation = f"is ruled out by vLLM {vllm.version}"
    if not ruled_out:
        relation = f"is {how} than vLLM {vllm.version} supports"
    yield Finding(
        Severity.error_if(far_behind),
        f"transformers {transformers.version} {relation}",
        (f"vLLM's metadata requires {demand}",),
        install(
            snapshot,
            "Install a transformers that this vLLM supports",
            {"transformers": str(demand.specifier)},
        ),
    )
