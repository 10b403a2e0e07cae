"""`vllm-doctor targets`."""

from __future__ import annotations

import sys
from argparse import Namespace
from functools import partial

from doctor.cli.errors import EXIT_OK
from doctor.cli.subject import examine
from doctor.cli.terminal import show
from doctor.cli.workshop import lock_builder, refusing
from doctor.repair.overview import overview
from doctor.report.targets import targets_json, targets_markdown, write_targets


def run(options: Namespace) -> int:
    with refusing():
        builder = lock_builder(options, examine(options), installing=False)
        nightly = builder.vllm_index.nightly(13).release if options.nightly else None
        found = overview(builder.machine, nightly)
    if options.format == "text":
        show(partial(write_targets, found))
    else:
        sys.stdout.write((targets_json if options.format == "json" else targets_markdown)(found))
    return EXIT_OK
