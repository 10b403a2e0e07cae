"""transformers is newer than this vLLM can work with.

Older vLLM releases set no upper bound, so a fresh install gets a transformers that removed
what they use, and `pip check` passes. That is an error. Going past a bound that vLLM does
set is a warning: people do it on purpose for a new model, and it often works.

Seen as: `has no attribute all_special_tokens_extended`, `'aimv2' is already used`
Remedy: go back to an older transformers. If another program than vLLM failed, update that one.
Source: the installed vLLM's source, and the reports that `doctor/data/drift.py` names.
"""

from collections.abc import Iterator

from doctor.analysis.drift import active_drift
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.paths import package_of
from doctor.analysis.logs.transformers import breaks_an_interface, range_at_release
from doctor.analysis.packages import satisfies
from doctor.causes.packages import dependency_drift, transformers_too_old
from doctor.data.drift import GONE_FROM_TRANSFORMERS, NEEDS_TRANSFORMERS_5
from doctor.findings import Cause, Clue, Finding, Match, Priority, Tag
from doctor.remedies.actions import Remedy, RunDoctor
from doctor.remedies.packages import require
from doctor.snapshot.model import Snapshot
from doctor.symptoms.drift import KNOWN_DRIFT_ERROR
from doctor.symptoms.imports import MISSING_IN_TRANSFORMERS

cause = Cause(
    "transformers-too-new",
    __doc__,
    order=160,
    tags=Tag.FIXED_BY_PACKAGES | Tag.BREAKS_IMPORT,
    priority=Priority.DEPENDENCY,
)

_MODEL_CODE = "the model's own code"


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    if hits := [d for d in active_drift(snapshot) if d.package == "transformers"]:
        yield dependency_drift.drift_finding(snapshot, hits)
    else:
        yield from transformers_too_old.outside_declared_range(snapshot, too_old=False)


@cause.symptom(
    KNOWN_DRIFT_ERROR,
    "transformers",
    example="AttributeError: GPT2Tokenizer has no attribute all_special_tokens_extended",
)
def _known_error(ctx: MatchContext, clue: Clue[str]) -> Match:
    return _too_new(ctx, clue.name, clue.evidence)


@cause.signature(
    "is already used by a Transformers config",
    example="ValueError: 'ovis2' is already used by a Transformers config",
)
def _registered_twice(ctx: MatchContext) -> Match:
    return _too_new(ctx, "")


@cause.symptom(
    MISSING_IN_TRANSFORMERS,
    "removed",
    example="ImportError: cannot import name 'LossKwargs' from 'transformers.utils'",
)
def _removed_name(ctx: MatchContext, clue: Clue[str]) -> Match:
    return _too_new(ctx, GONE_FROM_TRANSFORMERS.get(clue.name, "<5"))


@cause.inference(
    example="AttributeError: 'Gemma3TextConfig' object has no attribute 'sliding_window_pattern'",
    priority=Priority.TRANSFORMERS_NAME,
)
def _changed_interface(ctx: MatchContext) -> Match | None:
    """An installer holds transformers to vLLM's lower bound, and most releases set no upper one."""
    if not breaks_an_interface(ctx):
        return None
    version, then = ctx.version_of("transformers"), range_at_release(ctx)
    if version and then and satisfies(version, then.rpartition(",")[2]):
        return None
    if user := _other_user(ctx):
        advice = f"Use the transformers that {user} was written for, if {ctx.this_vllm} allows it"
        if user == _MODEL_CODE:
            advice += ". config.json gives it as transformers_version. A newer vLLM may have the "
            advice += "model built in"
        return Match(f"transformers is most likely too new for {user}", Remedy(advice))
    unseen = ("The text does not show both versions, so this is by the kind of error",)
    is_sure = bool(version and then)
    title = f"{ctx.with_version('transformers')} is {'' if is_sure else 'most likely '}too new for "
    title += f"this model in {ctx.this_vllm}"
    return Match(title, _of_its_day(ctx), () if is_sure else unseen)


def _of_its_day(ctx: MatchContext) -> Remedy:
    if then := range_at_release(ctx):
        summary = f"Install transformers{then}, which existed when {ctx.this_vllm} came out"
        return require(ctx.snapshot, f"{summary}, or use a newer vLLM", {"transformers": then})
    summary = "Install the transformers that this vLLM was released with, or use a newer vLLM"
    return Remedy(summary, [RunDoctor("fix")])


def _too_new(ctx: MatchContext, bound: str, evidence: tuple[str, ...] = ()) -> Match:
    user, vllm = _other_user(ctx), ctx.version_of("vllm")
    title = (
        f"The installed {ctx.with_version('transformers')} is too new for {user or ctx.this_vllm}"
    )
    # A development build's version does not tell what it needs.
    is_known = bool(vllm and "dev" not in vllm)
    update = f"Use a release of {user} that is made for it" if user else "Use a newer vLLM"
    if bound and vllm and is_known and satisfies(vllm, NEEDS_TRANSFORMERS_5):
        remedy = Remedy(f"{update}. Do not go back: {ctx.this_vllm} needs transformers 5")
    elif user and not is_known:
        remedy = Remedy(
            f"{update}. Going back to transformers{bound} breaks vllm{NEEDS_TRANSFORMERS_5}"
            if bound
            else update
        )
    elif not bound and not user:
        remedy = _of_its_day(ctx)
    else:
        remedy = dependency_drift.go_back(ctx, "transformers", bound)
    return Match(title, remedy, evidence)


def _other_user(ctx: MatchContext) -> str:
    """Who asked transformers for what it lacks, if the traceback shows that it was not vLLM."""
    paths = [frame.path for frame in ctx.entry.frames]
    if any("/transformers_modules/" in path for path in paths):
        return _MODEL_CODE
    owners = [
        package_of(path) for path in paths if "importlib" not in path and "<frozen" not in path
    ]
    user = next((owner for owner in reversed(owners) if owner != "transformers"), None)
    if user is None or "vllm" in owners:
        return ""
    return user or "this program"
