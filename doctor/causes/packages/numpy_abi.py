"""NumPy 2 is installed, and a compiled package was built for NumPy 1.

Seen as: `A module that was compiled using NumPy 1.x cannot be run in NumPy 2`,
`numpy.core.multiarray failed to import`, `numpy.dtype size changed`
Remedy: upgrade that package, or hold NumPy below 2 where vLLM pins the package.
Source: the name of NumPy's core module, which its headers compile into every user.
"""

from collections.abc import Iterator

from doctor.analysis.link_faults import short_path
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.packages import (
    installed,
    public_version,
    requirement_of,
    satisfies,
    vllm_dependency_names,
)
from doctor.causes.binaries import torch_abi_mismatch
from doctor.findings import Cause, Finding, Match, Priority, Severity, Tag
from doctor.remedies.actions import Remedy
from doctor.remedies.packages import require
from doctor.snapshot.model import Snapshot

cause = Cause(
    "numpy-abi",
    __doc__,
    order=150,
    tags=Tag.FIXED_BY_PACKAGES | Tag.BREAKS_IMPORT,
    priority=Priority.COMPANION,
    stage="import",
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    packages = installed(snapshot)
    numpy = packages.get("numpy")
    if numpy is None or not satisfies(numpy.version, ">=2.0.0a0"):
        return
    for user in snapshot.numpy_users.require():
        if user.supports_numpy_2:
            continue
        version = packages[user.package].version
        requirement = requirement_of(snapshot, "vllm", user.package)
        if user.package == "torch" or (requirement and requirement.pin == version):
            remedy = require(snapshot, "Go back to NumPy 1", {"numpy": "<2"})
        else:
            remedy = _upgrade(snapshot, user.package)
        yield Finding(
            Severity.error_if(user.package in vllm_dependency_names(snapshot)),
            f"{user.package} {version} was built for NumPy 1, but {numpy.version} is installed",
            (f"{short_path(user.path)} looks for numpy.core, and knows nothing of numpy._core",),
            remedy,
            follows=(torch_abi_mismatch.cause,) if user.package == "torch" else (),
        )


@cause.signature(
    "compiled using NumPy 1.x",
    "numpy.core.multiarray failed to import",
    "_ARRAY_API not found",
    "downgrade to 'numpy<2'",
    "numpy.dtype size changed",
    "Numpy is not available",
    "_multiarray_umath failed to import",
    example="ValueError: numpy.dtype size changed, may indicate binary incompatibility",
)
def _other_numpy(ctx: MatchContext) -> Match:
    summary = (
        "Go back to NumPy 1. If this vLLM requires NumPy 2, upgrade the package in the traceback "
        "instead"
    )
    return Match(
        "A compiled package was built for another major version of numpy than the installed one",
        require(ctx.snapshot, summary, {"numpy": "<2"}),
    )


def _upgrade(snapshot: Snapshot, package: str) -> Remedy:
    version = public_version(installed(snapshot)[package].version)
    return require(snapshot, f"Upgrade {package}", {package: f">{version}"})
