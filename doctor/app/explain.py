"""Name the cause in a pasted log."""

from msgspec.structs import replace

from doctor.analysis.packages import installed_if_known
from doctor.app.ignoring import ignored_ids
from doctor.app.inputs import reading
from doctor.app.options import IgnoreOptions, InspectOptions, Progress
from doctor.collect.logs.paste import read_paste
from doctor.collect.logs.source import NotText, blocks
from doctor.engine.diagnose import diagnose
from doctor.findings import Diagnosis
from doctor.repair.stacks.published import as_published
from doctor.snapshot.model import Snapshot

# The log may come from another machine than the one that has the environment.
_OF_THE_MACHINE = (
    "driver", "driver_libraries", "nvml_faults", "nvswitches", "gpus", "peer_links", "toolkits",
    "host", "jit_tools", "caches",
)  # fmt: skip


def explain(
    path: str, ignore: IgnoreOptions, progress: Progress, python: str | None = None
) -> tuple[Diagnosis, Snapshot]:
    """Return the findings in the file at `path`, and the facts that they rest on.

    The facts of the environment `python` replace what the text says of its packages.
    """
    with reading(path, NotText) as file:
        if file.isatty():
            progress.say("Paste the log, then press Ctrl-D twice.")
        snapshot = read_paste(blocks(file))
    if python is not None:
        snapshot = _in_environment(snapshot, InspectOptions(python), progress)
    elif len(installed_if_known(snapshot)) > 1:
        snapshot = as_published(snapshot)
    return diagnose(snapshot, ignored_ids(ignore, progress)), snapshot


def _in_environment(pasted: Snapshot, options: InspectOptions, progress: Progress) -> Snapshot:
    from doctor.app.inspection import inspect, require_environment
    from doctor.collect.environment.inventory import owners_of_packages

    examined = inspect(options, progress)
    require_environment(options, examined)
    owners = owners_of_packages(installed_if_known(examined).values())
    machine = {name: getattr(pasted, name) for name in _OF_THE_MACHINE}
    return replace(examined, log=pasted.log and replace(pasted.log, owners=owners), **machine)
