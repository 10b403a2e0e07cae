"""Every cause in `doctor.causes`, and their rules and log signatures in the order they run."""

from importlib import import_module
from pkgutil import walk_packages

from doctor import causes
from doctor.causes.driver import no_gpu_visible
from doctor.findings import Cause

_MODULES = (m.name for m in walk_packages(causes.__path__, f"{causes.__name__}.") if not m.ispkg)
CAUSES: list[Cause] = sorted((import_module(m).cause for m in _MODULES), key=lambda c: c.order)

_RULES = sorted((rule for cause in CAUSES for rule in cause.rules), key=lambda rule: rule.order)
CHECK_RULES = [rule for rule in _RULES if rule.scope in ("check", "deep")]
LAUNCH_RULES = [rule for rule in _RULES if rule not in CHECK_RULES]
"""The rules whose findings a change to the launch's command can mend."""

_REPLACED = {rule.cause for rule in LAUNCH_RULES if rule.scope == "launch-instead"}
PREFLIGHT_RULES = sorted(
    [*(rule for rule in CHECK_RULES if rule.cause not in _REPLACED), *LAUNCH_RULES],
    # A launch is often checked where it does not run, such as on a login node.
    key=lambda rule: rule.cause is no_gpu_visible.cause,
)

SIGNATURES = sorted((s for cause in CAUSES for s in cause.signatures), key=lambda s: s.priority)
