"""transformers is older than this vLLM requires.

A major version behind is an error. Within the major version it is a warning: vLLM often
starts, and only the newer models fail.

Seen as: `cannot import name ... from 'transformers'`
Remedy: upgrade transformers, within what this vLLM can work with.
Source: `Requires-Dist` in vLLM's metadata.
"""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from doctor.analysis.launch.model_config import describe_unknown_type, whole_config
from doctor.analysis.launch.release import plugin_caveat
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.paths import importer_of
from doctor.analysis.logs.transformers import range_at_release
from doctor.analysis.packages import (
    installed,
    parse_version,
    requirement_of,
    satisfies,
    vllm_distribution,
)
from doctor.causes.launch import model_too_new
from doctor.findings import Cause, Clue, Finding, Match, Priority, Severity, Tag
from doctor.remedies.actions import InstallVllm, Remedy, RunDoctor
from doctor.remedies.packages import require
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.log import NOT_IN_THE_TEXT
from doctor.snapshot.model import Snapshot
from doctor.symptoms.imports import MISSING_IN_TRANSFORMERS

cause = Cause(
    "transformers-too-old",
    __doc__,
    order=170,
    tags=Tag.FIXED_BY_PACKAGES | Tag.BREAKS_IMPORT,
    priority=Priority.DEPENDENCY,
    stage="configuration",
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    yield from outside_declared_range(snapshot, too_old=True)


@cause.rule("launch", order=355)
def check_model(snapshot: Snapshot) -> Iterator[Finding]:
    """A fact that is missing here is reported for `model-too-new`, which needs the same."""
    with suppress(NotKnown):
        if model_too_new.is_built_in(snapshot) and model_too_new.is_unreadable(snapshot):
            yield _unknown_model_type(snapshot, plugin_caveat(snapshot))


@cause.signature(
    "Transformers does not recognize this architecture",
    "did not match any variant of untagged",
    "must be a dictionary with two fields",
    "must be a dictionary with with two fields",
    "does not exist or is not currently imported",
    "requires transformers>",
    "your version of Transformers is out of date",
    "install transformers>",
    "Unrecognized processing class",
    "Unrecognized image processor in",
    "requires `transformers>",
    example="ValueError: The model type `zebra`: Transformers does not recognize this "
    "architecture.",
)
def _model_is_newer(ctx: MatchContext) -> Match:
    model = ctx.find(r"model type [`'\"]?([\w-]+)")
    return _too_old(ctx, f"the model type {model}" if model else "this model")


@cause.signature(
    "KeyError",
    "'list' object has no attribute 'keys'",
    example="KeyError: 'zebra'",
    example_frame="transformers/models/auto/configuration_auto.py:__getitem__",
)
def _unknown_to_its_tables(ctx: MatchContext) -> Match | None:
    readers = ("configuration_auto.py", "_set_model_specific_special_tokens")
    if not ctx.within(*readers, innermost=1) or ctx.log.has("does not recognize this arch"):
        return None
    return _too_old(ctx, "this model")


@cause.symptom(
    MISSING_IN_TRANSFORMERS,
    "added",
    example="ImportError: cannot import name 'ZebraConfig' from 'transformers'",
)
def _added_name(ctx: MatchContext, clue: Clue[str]) -> Match:
    match = _too_old(ctx, f"the code that imports {clue.name}")
    if importer_of(ctx) != "vllm":
        return match
    summary = "Install the transformers that this vLLM requires"
    if then := range_at_release(ctx):
        return replace(match, remedy=require(ctx.snapshot, summary, {"transformers": then}))
    return replace(match, remedy=Remedy(summary, [RunDoctor("check")]))


def outside_declared_range(snapshot: Snapshot, *, too_old: bool) -> Iterator[Finding]:
    """Judge transformers by the range in vLLM's metadata, on the one side or the other."""
    vllm = vllm_distribution(snapshot)
    transformers = installed(snapshot).get("transformers")
    if transformers is None:
        raise NotKnown(NOT_IN_THE_TEXT if snapshot.is_pasted else "transformers is not installed")
    requirement = requirement_of(snapshot, "vllm", "transformers")
    if snapshot.is_pasted and not requirement:
        raise NotKnown(NOT_IN_THE_TEXT)
    version = parse_version(transformers.version)
    if not requirement or not version or satisfies(transformers.version, requirement.specifier):
        return
    bounds = [
        (clause.operator, parse_version(clause.version.removesuffix(".*")))
        for clause in requirement.specifier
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
        (f"vLLM's metadata requires {requirement}",),
        require(
            snapshot,
            "Install a transformers that this vLLM supports",
            {"transformers": str(requirement.specifier)},
        ),
    )


def _unknown_model_type(snapshot: Snapshot, doubt: str | None) -> Finding:
    written_by = parse_version(whole_config(snapshot).text("transformers_version"))
    requirement, present = (
        requirement_of(snapshot, "vllm", "transformers"),
        installed(snapshot).get("transformers"),
    )
    version = written_by.base_version if written_by else ""
    remedy = Remedy(
        "Install a transformers that knows it, or a newer vLLM, which brings one",
        [InstallVllm(newer=True)],
    )
    is_newer = version and present and satisfies(present.version, f"<{version}")
    if is_newer and (not requirement or satisfies(version, requirement.specifier)):
        remedy = require(
            snapshot,
            f"Install transformers {version}, which wrote this configuration",
            {"transformers": f"=={version}"},
        )
    lines = ("vLLM has the architecture, and leaves it to transformers to read config.json",)
    return Finding(
        Severity.error_if(not doubt),
        describe_unknown_type(snapshot),
        (*lines, *filter(None, [doubt])),
        remedy,
    )


def _too_old(ctx: MatchContext, what: str) -> Match:

    then = range_at_release(ctx)
    return Match(
        f"The installed {ctx.with_version('transformers')} is older than {what}",
        Remedy(
            "Upgrade transformers as far as this vLLM allows. A new model most often needs a newer "
            "vLLM too, which brings a newer transformers: pull a newer image, or install one",
            [InstallVllm(newer=True)],
        ),
        (f"When {ctx.this_vllm} came out, it took transformers{then}",) if then else (),
    )
