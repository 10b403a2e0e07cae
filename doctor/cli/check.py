"""`vllm-doctor check`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from doctor.cli.reporting import ignored_ids, status_of, writer_for
from doctor.cli.subject import examine, refuse_if_no_environment

if TYPE_CHECKING:
    from doctor.findings import Diagnosis
    from doctor.snapshot.model import Snapshot


def run(options: Namespace) -> int:
    @cache
    def writer() -> Callable[[Diagnosis, Snapshot], object]:
        return writer_for(options)

    @cache
    def ignored() -> list[str]:
        return ignored_ids(options)

    def judged(snapshot: Snapshot) -> Diagnosis:
        from doctor.engine.diagnose import diagnose

        return diagnose(snapshot, ignored())

    def warm_up(so_far: Snapshot) -> None:
        """Import the rules and parse the requirements now, not after the last probe is in."""
        judged(so_far)
        writer()

    snapshot = examine(options, meanwhile=warm_up)
    report = judged(snapshot)
    writer()(report, snapshot)
    refuse_if_no_environment(options, snapshot)
    return status_of(report, options)
