"""`vllm-doctor snapshot`."""

from __future__ import annotations

import getpass
import os
import sys
from argparse import Namespace

from doctor.cli.errors import EXIT_OK
from doctor.cli.streams import save
from doctor.cli.subject import examine, refuse_if_no_environment
from doctor.snapshot import store
from doctor.snapshot.redact import anonymize


def run(options: Namespace) -> int:
    snapshot = examine(options, with_offer=True)
    refuse_if_no_environment(options, snapshot)
    if options.saved is None:
        snapshot = anonymize(snapshot, home=os.path.expanduser("~"), user=_user())
    text = store.dump(snapshot)
    if options.output in (None, "-"):
        sys.stdout.write(text)
    else:
        save(options.output, text)
    return EXIT_OK


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # Containers often run under a UID that has no name.
        return ""
