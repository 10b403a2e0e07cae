"""Compare the snapshots of several machines, or of one machine over time."""

import os
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context

from doctor.app.ignoring import ignored_ids
from doctor.app.inputs import load_snapshot
from doctor.app.options import IgnoreOptions, Options, Progress
from doctor.errors import DoctorError
from doctor.fleet.groups import Comparison, compare
from doctor.fleet.member import Member, member_of

MAX_SNAPSHOTS = 10_000
_WORTH_A_PROCESS, _MAX_PROCESSES = 25, 16


class DiffOptions(Options, frozen=True):
    """The snapshots to compare, and which differences count."""

    snapshots: tuple[str, ...]
    reference: str | None = None
    allow: tuple[str, ...] = ()
    strict: bool = False


def diff(
    options: DiffOptions, ignore: IgnoreOptions, progress: Progress
) -> tuple[Comparison, list[str]]:
    """Return the comparison, and a message for each snapshot that could not be read."""
    has_reference = options.reference is not None
    paths = _snapshot_files(options.snapshots, options.reference)
    if len(paths) < 2:
        raise DoctorError("diff needs two snapshots or more; `vllm-doctor snapshot` makes one")
    read = _read_all(paths, ignored_ids(ignore, progress), options.allow)
    machines = [entry for entry in read if isinstance(entry, Member)]
    unreadable = [entry for entry in read if isinstance(entry, str)]
    if len(machines) < 2 or (has_reference and isinstance(read[0], str)):
        raise DoctorError(unreadable[0])
    from_first = has_reference or len(machines) == 2
    return compare(machines, from_first=from_first, strict=options.strict), unreadable


def _snapshot_files(given: Sequence[str], reference: str | None) -> list[str]:
    """The reference comes first. A folder stands for its `.json` files, the reference aside."""
    paths = [] if reference is None else [reference]
    aside = {os.path.realpath(path) for path in paths}
    for path in given:
        if path == "-" or not os.path.isdir(path):
            paths.append(path)
            continue
        names = sorted(n for n in os.listdir(path) if n.endswith(".json") and n[0] != ".")
        if not names:
            raise DoctorError(f"{path} holds no .json file")
        files = (os.path.join(path, name) for name in names)
        paths += [file for file in files if os.path.realpath(file) not in aside]
    if paths.count("-") > 1:
        raise DoctorError("standard input can hold only one of the snapshots")
    # A pattern such as *.json takes in the reference a second time.
    paths = paths if len(paths) == 2 else list(dict.fromkeys(paths))
    if len(paths) > MAX_SNAPSHOTS:
        raise DoctorError(f"{len(paths):,} snapshots are more than the limit of {MAX_SNAPSHOTS:,}")
    return paths


def _read_all(
    paths: Sequence[str], ignore: Collection[str], allow: Sequence[str]
) -> list[Member | str]:
    """For each path its machine, or why it cannot be read."""
    read = partial(_read, ignore=ignore, allow=allow)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    processes = min(cores, len(paths) // _WORTH_A_PROCESS, _MAX_PROCESSES)
    # A pipe, such as standard input or `<(ssh …)`, is open only in this process.
    if processes > 1 and not any(p == "-" or p.startswith(("/dev/", "/proc/")) for p in paths):
        # A sandbox may allow no semaphores.
        with (
            suppress(OSError, NotImplementedError),
            ProcessPoolExecutor(processes, get_context("fork")) as pool,
        ):
            return list(pool.map(read, paths, _names(paths), chunksize=_WORTH_A_PROCESS))
    return list(map(read, paths, _names(paths)))


def _read(path: str, name: str, ignore: Collection[str], allow: Sequence[str]) -> Member | str:
    try:
        return member_of(name, load_snapshot(path), ignore, allow)
    except DoctorError as error:
        return str(error)


def _names(paths: Sequence[str]) -> list[str]:
    """A snapshot holds no host name, so a machine goes by its file's; by its path if need be."""
    short = [
        "standard input" if path == "-" else os.path.basename(path).removesuffix(".json") or path
        for path in paths
    ]
    counts = Counter(short)
    return [
        name if counts[name] == 1 and not path.startswith("/dev/fd/") else path
        for name, path in zip(short, paths, strict=True)
    ]
