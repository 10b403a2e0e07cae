"""`vllm-doctor snapshot`."""

import sys
from argparse import Namespace

from doctor.app.options import InspectOptions, RemoteOptions
from doctor.app.snapshot import save_snapshot, take_remote_snapshot, take_snapshot
from doctor.cli.terminal import PROGRESS
from doctor.errors import EXIT_OK
from doctor.snapshot import store


def run(args: Namespace) -> int:
    options, where = InspectOptions.of(args), RemoteOptions.of(args)
    text = store.dump(
        take_remote_snapshot(where, options, PROGRESS)
        if where.remote
        else take_snapshot(options, PROGRESS)
    )
    if args.output in (None, "-"):
        sys.stdout.write(text)
    else:
        save_snapshot(args.output, text, PROGRESS)
    return EXIT_OK
