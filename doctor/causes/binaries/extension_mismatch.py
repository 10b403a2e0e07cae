"""vLLM's Python code and its compiled extensions come from different releases.

A Python-only install (`VLLM_USE_PRECOMPILED`) or a `git pull` without a rebuild leaves
extensions that load, but lack operators that the code calls. `check` needs `--deep` for this.

Seen as: `'_OpNamespace' '_C' object has no attribute`,
`_C::...() expected at most ... argument(s)`
Remedy: reinstall the wheel, or rebuild the checkout.
Source: the calls in `vllm/_custom_ops.py`, and torch's list of operators.
"""

from collections.abc import Iterator

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.packages import installed
from doctor.analysis.stack import describe_vllm, require_nvidia, vllm_is_shadowed
from doctor.analysis.trials import trials_of
from doctor.causes.packages import source_shadowing
from doctor.findings import Cause, Clue, Finding, Match, Severity, Tag
from doctor.remedies.actions import Remedy
from doctor.remedies.packages import reinstall
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot
from doctor.symptoms.extension import MISSING_OPERATOR

cause = Cause("extension-mismatch", __doc__, order=200, tags=Tag.BREAKS_IMPORT)


@cause.rule("deep")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    require_nvidia(snapshot)
    for trial in trials_of(snapshot, "operators"):
        if trial.outcome == "skipped":
            raise NotKnown(trial.reason)
        if trial.outcome == "wrong":
            yield Finding(
                Severity.ERROR,
                f"The extensions of {describe_vllm(snapshot)} were built for other Python code",
                trial.detail,
                reinstall(snapshot, "vllm")
                if "vllm" in installed(snapshot)
                else Remedy("Build the extensions from this checkout"),
                follows=(source_shadowing.cause,) if vllm_is_shadowed(snapshot) else (),
            )


@cause.symptom(
    MISSING_OPERATOR,
    "mismatch",
    example="RuntimeError: _C::new_gemm() expected at most 3 argument(s) but received 4",
)
def _missing_operator(ctx: MatchContext, clue: Clue[str]) -> Match:
    return Match(
        f"vLLM's extensions do not have the {clue.name} that its Python code calls",
        Remedy("Reinstall the wheel, or rebuild the checkout for this GPU"),
        follows=(Tag.BREAKS_EXTENSION,),
    )
