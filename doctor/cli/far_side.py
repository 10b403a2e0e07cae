"""What the one file does for `--image`, `--container`, `--pod` and `--ssh`. It is no command.

The only argument is a request from `doctor.app.remote`, and the output is a snapshot.
"""

import json
import sys

from msgspec import convert
from msgspec.structs import replace

from doctor.app.inspection import inspect
from doctor.app.options import InspectOptions, Progress
from doctor.app.snapshot import take_snapshot
from doctor.cli.main import exit_at_once, reporting_failures
from doctor.collect.machine.driver_libraries import compat_libraries
from doctor.errors import EXIT_OK
from doctor.snapshot import store
from doctor.snapshot.fact import known


def run() -> None:
    exit_at_once(reporting_failures(_answer))


def _answer() -> int:
    request = json.loads(sys.argv[1])
    options = convert(request["options"], InspectOptions)
    snapshot = (take_snapshot if request["to_share"] else inspect)(options, Progress())
    if request["kind"] == "image":
        libraries = (*(snapshot.driver_libraries.value or ()), *compat_libraries())
        snapshot = replace(snapshot, driver_libraries=known(libraries))
    sys.stdout.write(store.dump(snapshot))
    return EXIT_OK
