"""Every cause in `doctor.causes`, and their rules and log signatures in the order they run."""

from doctor.causes.driver import no_gpu_visible
from doctor.engine.areas import AREAS, causes_in, rules_of

CAUSES = causes_in(*AREAS)

_RULES = rules_of(CAUSES)
CHECK_RULES = [rule for rule in _RULES if rule.scope in ("check", "deep")]
CODE_RULES = [rule for rule in _RULES if rule.scope in ("check", "deep", "code")]
LAUNCH_RULES = [rule for rule in _RULES if rule not in CODE_RULES]
"""The rules whose findings a change to the launch's command can mend."""

_REPLACED = {rule.cause for rule in LAUNCH_RULES if rule.scope == "launch-instead"}
PREFLIGHT_RULES = sorted(
    [*(rule for rule in CHECK_RULES if rule.cause not in _REPLACED), *LAUNCH_RULES],
    # A launch is often checked where it does not run, such as on a login node.
    key=lambda rule: rule.cause is no_gpu_visible.cause,
)

SIGNATURES = sorted((s for cause in CAUSES for s in cause.signatures), key=lambda s: s.priority)
INFERENCES = sorted((s for cause in CAUSES for s in cause.inferences), key=lambda s: s.priority)
