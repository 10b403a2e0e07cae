"""transformers is newer than this vLLM can work with.

Older vLLM releases set no upper bound, so a fresh install gets a transformers that removed
what they use, and `pip check` passes. That is an error. Going past a bound that vLLM does
set is a warning: people do it on purpose for a new model, and it often works.

Seen as: `has no attribute all_special_tokens_extended`, `'aimv2' is already used`
Remedy: go back to an older transformers.
Source: the installed vLLM's source, and the reports that `doctor/data/drift.py` names.
"""

from collections.abc import Iterator

from doctor.analysis.drift import active_drift
from doctor.analysis.logs.context import MatchContext
from doctor.causes.packages import dependency_drift, transformers_too_old
from doctor.data.drift import GONE_FROM_TRANSFORMERS
from doctor.findings import Cause, Clue, Finding, Match, Priority, Tag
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


def _too_new(ctx: MatchContext, bound: str, evidence: tuple[str, ...] = ()) -> Match:
    title = f"The installed {ctx.with_version('transformers')} is too new for {ctx.this_vllm}"
    return Match(title, dependency_drift.go_back(ctx, "transformers", bound), evidence)
