"""`vllm-doctor diff`."""

from __future__ import annotations

import sys
from argparse import Namespace
from functools import partial

from doctor.cli.errors import EXIT_FOUND, EXIT_OK, Refusal
from doctor.cli.members import read_members, snapshot_files
from doctor.cli.reporting import ignored_ids
from doctor.cli.terminal import show
from doctor.fleet.groups import compare
from doctor.fleet.member import Member
from doctor.report.diff import diff_markdown, write_diff
from doctor.report.diff_json import diff_json


def run(options: Namespace) -> int:
    given = options.reference is not None
    paths = snapshot_files(options.snapshots, options.reference)
    if len(paths) < 2:
        raise Refusal("diff needs two snapshots or more; `vllm-doctor snapshot` makes one")
    read = read_members(paths, ignored_ids(options), options.allow)
    members = [entry for entry in read if isinstance(entry, Member)]
    unreadable = [entry for entry in read if isinstance(entry, str)]
    if len(members) < 2 or (given and isinstance(read[0], str)):
        raise Refusal(unreadable[0])

    comparison = compare(members, from_first=given or len(members) == 2, strict=options.strict)
    if options.format == "text":
        show(partial(write_diff, comparison, unreadable, verbose=options.verbose))
    elif options.format == "markdown":
        sys.stdout.write(diff_markdown(comparison, unreadable, verbose=options.verbose))
    else:
        sys.stdout.write(diff_json(comparison, unreadable))
    if unreadable:
        # The others' report stands, but a machine that was not seen must not pass.
        raise Refusal(unreadable[0] + f"; nor {len(unreadable) - 1} more" * (len(unreadable) > 1))
    return EXIT_FOUND if given and comparison.drifted else EXIT_OK
