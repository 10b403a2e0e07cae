"""Remedies that leave the examined environment alone and make a new one."""

from __future__ import annotations

from collections.abc import Sequence

from doctor.analysis.gpus import capabilities_in_use
from doctor.data.cuda import RECOMMENDATIONS, RECOMMENDED_PYTHON, Recommendation
from doctor.findings import Remedy
from doctor.snapshot.model import Snapshot


def uv(snapshot: Snapshot) -> str:
    return snapshot.uv.value or "uv"


def recommended(snapshot: Snapshot) -> Recommendation | None:
    """The newest release known to suit this driver and these GPUs, if there is one."""
    driver = snapshot.driver.value
    capabilities = capabilities_in_use(snapshot)
    for release in RECOMMENDATIONS:
        if driver and driver.cuda and driver.cuda < release.least_driver_cuda:
            continue
        if all(release.oldest_capability <= c <= release.newest_capability for c in capabilities):
            return release
    return None


def new_venv(
    snapshot: Snapshot, summary: str, requirements: Sequence[str], python: str = RECOMMENDED_PYTHON
) -> Remedy:
    target = snapshot.target.value
    in_venv = target and target.kind == "venv"
    folder = f"{target.environment}-new" if target and in_venv else "~/vllm-env"
    return Remedy(
        summary,
        commands=(
            # --no-clear: fail if the folder is taken, where uv would offer to replace it.
            (uv(snapshot), "venv", "--no-clear", "--python", python, folder),
            (uv(snapshot), "pip", "install", "--python", folder, *requirements),
            ("source", f"{folder}/bin/activate"),
        ),
    )
