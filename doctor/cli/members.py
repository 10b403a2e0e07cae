"""Find and read the snapshots that `diff` compares."""

from __future__ import annotations

import gc
import os
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from doctor.cli.errors import Refusal
from doctor.cli.subject import load_snapshot
from doctor.fleet.member import Member, member_of

MAX_SNAPSHOTS = 10_000
_WORTH_A_PROCESS, _MAX_PROCESSES = 25, 16


def snapshot_files(given: Sequence[str], reference: str | None) -> list[str]:
    """The reference comes first. A folder stands for its `.json` files, the reference aside."""
    paths = [] if reference is None else [reference]
    aside = {os.path.realpath(path) for path in paths}
    for path in given:
        if path == "-" or not os.path.isdir(path):
            paths.append(path)
            continue
        names = sorted(n for n in os.listdir(path) if n.endswith(".json") and n[0] != ".")
        if not names:
            raise Refusal(f"{path} holds no .json file")
        files = (os.path.join(path, name) for name in names)
        paths += [file for file in files if os.path.realpath(file) not in aside]
    if paths.count("-") > 1:
        raise Refusal("standard input can hold only one of the snapshots")
    # A pattern such as *.json takes in the reference a second time.
    paths = paths if len(paths) == 2 else list(dict.fromkeys(paths))
    if len(paths) > MAX_SNAPSHOTS:
        raise Refusal(f"{len(paths):,} snapshots are more than the limit of {MAX_SNAPSHOTS:,}")
    return paths


def read_members(
    paths: Sequence[str], ignore: Collection[str], allow: Sequence[str]
) -> list[Member | str]:
    """For each path its machine, or why it cannot be read."""
    read = partial(_read, ignore=ignore, allow=allow)
    processes = min(_cores(), len(paths) // _WORTH_A_PROCESS, _MAX_PROCESSES)
    # This is no short run, and exceptions leave cycles behind.
    gc.freeze()
    gc.enable()
    # A pipe, such as standard input or `<(ssh …)`, is open only in this process.
    if processes > 1 and not any(p == "-" or p.startswith(("/dev/", "/proc/")) for p in paths):
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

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
    except Refusal as refusal:
        return str(refusal)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1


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
