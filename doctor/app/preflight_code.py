"""Check Python files that call vLLM, before they run."""

from collections.abc import Sequence
from contextlib import ExitStack

from msgspec.structs import replace

from doctor.analysis.published import with_published_release
from doctor.app.ignoring import ignored_ids
from doctor.app.inspection import start_inspection
from doctor.app.options import IgnoreOptions, InspectOptions, Progress
from doctor.app.releases import wanted_release, with_alternative, with_release
from doctor.collect.code.installed import with_answers
from doctor.collect.code.own_files import read_own_files
from doctor.engine.catalog import CODE_RULES
from doctor.engine.diagnose import diagnose
from doctor.findings import Diagnosis
from doctor.pysource.source import Package
from doctor.snapshot.model import Snapshot


def preflight_code(
    paths: Sequence[str],
    vllm: str | None,
    options: InspectOptions,
    ignore: IgnoreOptions,
    progress: Progress,
) -> tuple[Diagnosis, Snapshot]:
    """Check files and folders against the release `vllm`, or else against the installed one."""
    wanted = wanted_release(vllm, None)
    with ExitStack() as children:
        finish = start_inspection(children, options, progress)
        code, ignored = read_own_files(paths), ignored_ids(ignore, progress)
        snapshot = with_release(finish(), wanted)
    if snapshot.vllm.value and not snapshot.published and options.saved is None:
        code = with_answers(code, Package(snapshot.vllm.value.path))
    # Code is mostly checked where it does not run.
    is_without_gpus = snapshot.expected_gpus is None and snapshot.gpus.state == "absent"
    expected = 0 if is_without_gpus else snapshot.expected_gpus
    snapshot = replace(snapshot, code=code, expected_gpus=expected)
    snapshot = with_alternative(snapshot, wanted, with_published_release, CODE_RULES, ignored)
    snapshot = with_published_release(snapshot)
    return diagnose(snapshot, ignored, CODE_RULES), snapshot
