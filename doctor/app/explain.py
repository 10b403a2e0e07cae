"""Name the cause in a pasted log."""

from doctor.analysis.packages import installed_if_known
from doctor.app.ignoring import ignored_ids
from doctor.app.inputs import reading
from doctor.app.options import IgnoreOptions, Progress
from doctor.collect.logs.paste import read_paste
from doctor.collect.logs.source import NotText, blocks
from doctor.engine.diagnose import diagnose
from doctor.findings import Diagnosis
from doctor.repair.stacks.published import as_published
from doctor.snapshot.model import Snapshot


def explain(path: str, ignore: IgnoreOptions, progress: Progress) -> tuple[Diagnosis, Snapshot]:
    """Return the findings in the file at `path`, and the facts that were read from it."""
    with reading(path, NotText) as file:
        if file.isatty():
            progress.say("Paste the log, then press Ctrl-D twice.")
        snapshot = read_paste(blocks(file))
    if len(installed_if_known(snapshot)) > 1:
        snapshot = as_published(snapshot)
    return diagnose(snapshot, ignored_ids(ignore, progress)), snapshot
