"""A flag still works, and a later release will reject it.

Seen as: `argument 'disable_log_requests' is deprecated`
Remedy: use its successor.
Source: `FlexibleArgumentParser` in vLLM's utilities.
"""

import re
from collections.abc import Iterator

from doctor.analysis.launch.arguments import arguments, cli_arguments
from doctor.analysis.launch.release import has_trait, launch_facts, other_releases
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.options import FLAG_IN_TEXT
from doctor.data.flags import REMOVED_FLAGS
from doctor.data.launch_traits import DEPRECATES_MODEL_FLAG, DEPRECATES_THE_MODULE
from doctor.findings import Cause, Finding, Match, Priority, Role, Severity, Tag
from doctor.remedies.actions import Remedy
from doctor.remedies.flags import as_positional, use_successor
from doctor.snapshot.model import Snapshot

cause = Cause(
    "flag-deprecated", __doc__, order=590, tags=Tag.OF_ONE_RELEASE, priority=Priority.FLAG
)


@cause.rule("launch")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    snapshot.vllm_parser.require()
    for argument in arguments(snapshot):
        if argument.flag and argument.flag.deprecated and not argument.problem:
            last = other_releases(snapshot, "spellings", argument.name)
            remedy = use_successor(snapshot, argument)
            yield Finding(
                Severity.WARNING,
                f"{argument.name} is deprecated",
                (last.sentence if last and last.dropped else "A later release will reject it",),
                remedy or Remedy("See vllm serve --help for its successor"),
            )
    entry = launch_facts(snapshot).command.entry
    model = next((a for a in cli_arguments(snapshot) if a.written == "--model" and a.values), None)
    if model and entry == "serve" and has_trait(snapshot, DEPRECATES_MODEL_FLAG):
        lines = ("A later release will reject it",)
        yield Finding(
            Severity.WARNING, "With vllm serve, --model is deprecated", lines, as_positional(model)
        )
    is_code = snapshot.deployment and snapshot.deployment.kind == "python"
    if entry == "module" and not is_code and has_trait(snapshot, DEPRECATES_THE_MODULE):
        yield Finding(
            Severity.INFO,
            "python -m vllm.entrypoints.openai.api_server is deprecated",
            ("A later release will not have it",),
            Remedy("Use vllm serve MODEL, with the same flags"),
        )


@cause.signature(
    "deprecated",
    "option will be removed",
    "Please remove --",
    example="argument 'disable_log_requests' is deprecated",
    role=Role.WARNING,
)
def _deprecated(ctx: MatchContext) -> Match | None:
    found = re.search(r"argument '([\w-]+)' is dep", ctx.entry.text)
    flag = f"--{found[1].lstrip('-').replace('_', '-')}" if found else None
    flag = flag or next(iter(re.findall(FLAG_IN_TEXT, ctx.entry.text)), None)
    if not (
        flag and ctx.says("is deprecated", "been deprecated", "will be removed", "Please remove --")
    ):
        return None
    advice = "do as the message says, before a later release rejects it"
    advice = REMOVED_FLAGS[flag].advice if flag in REMOVED_FLAGS else advice
    role = Role.ERROR if ctx.entry.exception else None
    return Match(f"{flag} is deprecated", Remedy(advice[0].upper() + advice[1:]), role=role)
