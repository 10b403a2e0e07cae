"""List the targets, and which of them suit this machine."""

from doctor.app.inspection import inspect
from doctor.app.options import Progress
from doctor.app.stacks import StackOptions, lock_builder
from doctor.repair.overview import overview
from doctor.repair.stacks.rows import Overview


def list_targets(options: StackOptions, progress: Progress, *, nightly: bool = False) -> Overview:
    """With `nightly`, the newest nightly build is fetched and judged too."""
    builder = lock_builder("targets", options, inspect(options, progress), progress)
    return overview(builder.machine, builder.vllm_index.nightly(13).release if nightly else None)
