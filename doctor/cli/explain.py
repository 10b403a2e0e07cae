"""`vllm-doctor explain`."""

from __future__ import annotations

import sys
from argparse import Namespace

from doctor.analysis.packages import installed_if_known
from doctor.cli.reporting import ignored_ids, status_of, writer_for
from doctor.cli.streams import reading
from doctor.collect.logs.paste import read_paste
from doctor.collect.logs.source import NotText, blocks
from doctor.engine.diagnose import diagnose
from doctor.snapshot.model import Snapshot


def run(options: Namespace) -> int:
    snapshot = _read(options.file)
    if len(installed_if_known(snapshot)) > 1:
        from doctor.repair.stacks.published import as_published

        snapshot = as_published(snapshot)
    report = diagnose(snapshot, ignored_ids(options))
    writer_for(options)(report, snapshot)
    return status_of(report, options)


def _read(path: str) -> Snapshot:
    with reading(path, NotText) as file:
        if file.isatty():
            print("Paste the log, then press Ctrl-D twice.", file=sys.stderr, flush=True)
        return read_paste(blocks(file))
