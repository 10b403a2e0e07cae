"""Writes doctor/data/release_index: what each release in releases.json has.

usage: .venv/bin/python scripts/make_release_index.py [FOLDER]

It fetches each wheel's Python files by range requests, and the Dockerfile from each source
distribution. FOLDER keeps those for the next run.
"""

import gc
import gzip
import json
import multiprocessing
import sys
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import to_builtins
from release_index.fetch import fetched
from release_index.read_api import Scopes, read_api
from release_index.read_launch import Tables, read_launch
from release_index.read_refusals import Statement, read_refusals

from doctor.analysis.stacks.table import table
from doctor.data.release_index.api import Scope
from doctor.pysource.exports import Exports
from doctor.pysource.source import Package

INDEX = Path(__file__).parents[1] / "doctor/data/release_index"
VERSIONS = [release.version for release in table().releases]
MOST_BYTES = 3_000_000
_compact = partial(json.dumps, sort_keys=True, separators=(",", ":"))


class Read(NamedTuple):
    launch: Tables
    scopes: Scopes
    renamed: set[tuple[str, str]]
    refusals: list[Statement]


def read(folder: Path, version: str) -> Read:
    # Collecting garbage among the syntax trees would double the time.
    gc.disable()
    root = fetched(version, folder)
    vllm = Package(str(root / "vllm"))
    launch = read_launch(root, vllm)
    refusals = list(read_refusals(root, vllm, launch["spellings"]))
    found = Read(launch, *read_api(root, vllm), refusals)
    if unparsed := [name for name in vllm.unparsed if "third_party" not in name]:
        sys.exit(f"{unparsed[0]} of {version} needs a newer Python than this one")
    return found


def spans(versions: Collection[str]) -> str:
    runs = (list(run) for has, run in groupby(VERSIONS, versions.__contains__) if has)
    return " ".join(f"{run[0]}-{'' if run[-1] == VERSIONS[-1] else run[-1]}" for run in runs)


def fill_in_images(launches: list[Tables]) -> None:
    """A release with no Dockerfile has its neighbours' image, if the two agree."""
    images = [launch["about"].get("image") for launch in launches]
    for at, launch in enumerate(launches):
        before, after = (next(filter(None, part), None) for part in (images[at::-1], images[at:]))
        if before and before == after:
            launch["about"]["image"] = before


def launch_text(launches: list[Tables]) -> str:
    """A line for each name, so that a change can be read."""
    parts = []
    for kind in sorted(launches[-1]):
        variants: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for version, launch in zip(VERSIONS, launches, strict=True):
            for name, value in launch[kind].items():
                variants[name][_compact(value)].add(version)
        lines = (
            _compact({name: {spans(versions): json.loads(v) for v, versions in found.items()}})[
                1:-1
            ]
            for name, found in sorted(variants.items())
        )
        parts.append(f'"{kind}":{{\n' + ",\n".join(lines) + "\n}")
    return f'{{"releases":{_compact(VERSIONS)},"tables":{{\n' + ",\n".join(parts) + "}}\n"


def scope_of(by_version: dict[str, Exports]) -> Scope:
    return Scope(
        spans(by_version),
        spans({version for version, found in by_version.items() if not found.complete}),
        by_spans((version, found.defined) for version, found in by_version.items()),
        by_spans((version, found.imported) for version, found in by_version.items()),
    )


def by_spans(releases: Iterable[tuple[str, frozenset[str]]]) -> dict[str, str]:
    having: dict[str, set[str]] = defaultdict(set)
    for version, names in releases:
        for name in names:
            having[name].add(version)
    groups: dict[str, str] = defaultdict(lambda: " ")
    for name, versions in sorted(having.items()):
        groups[spans(versions)] += f"{name} "
    return dict(groups)


def api_text(reads: list[Read]) -> str:
    tables: dict[str, dict[str, Any]] = defaultdict(lambda: defaultdict(dict))
    successors: dict[str, set[str]] = defaultdict(set)
    for version, found in zip(VERSIONS, reads, strict=True):
        for kind, scopes in found.scopes.items():
            for name, names in scopes.items():
                tables[kind][name][version] = names
        for old, new in found.renamed:
            successors[old].add(new)
    merged = {kind: {n: scope_of(v) for n, v in scopes.items()} for kind, scopes in tables.items()}
    renamed = {old: sorted(new) for old, new in successors.items()}
    return _compact({"tables": to_builtins(merged), "successors": renamed})


def refusals_text(releases: list[list[Statement]]) -> str:
    checked: dict[int, set[str]] = defaultdict(set)
    checks: dict[tuple[str, str], set[int]] = defaultdict(set)
    sites: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for version, statements in zip(VERSIONS, releases, strict=True):
        for template, code_key, check, site in statements:
            key = ("by_template", template) if template else ("by_code", code_key)
            checked[check].add(version)
            checks[key].add(check)
            # The options are in an order, which sorting the keys would lose.
            sites[key][json.dumps(to_builtins(site))].add(version)
    tables: dict[str, dict[str, Any]] = defaultdict(dict)
    # In the order of their files, which compresses best.
    for key, found in sorted(sites.items(), key=lambda pair: (min(pair[1]), pair[0])):
        lasting = {version for check in checks[key] for version in checked[check]}
        listed = [(spans(versions), json.loads(site)) for site, versions in sorted(found.items())]
        tables[key[0]][key[1]] = (spans(lasting), listed)
    return _compact(tables, sort_keys=False)


def main(folder: Path) -> None:
    reads: list[Read] = []
    # The syntax trees of one release take gigabytes, so each batch gets new processes.
    workers = min(multiprocessing.cpu_count(), 4)
    for start in range(0, len(VERSIONS), workers):
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            reads += pool.map(partial(read, folder), VERSIONS[start : start + workers])
    launches = [found.launch for found in reads]
    fill_in_images(launches)
    refusals = refusals_text([found.refusals for found in reads])
    files = {
        "launch.json": launch_text(launches).encode(),
        "api.json.gz": gzip.compress(api_text(reads).encode(), mtime=0),
        "refusals.json.gz": gzip.compress(refusals.encode(), mtime=0),
    }
    if sum(map(len, files.values())) > MOST_BYTES:
        sys.exit(f"the index has grown past {MOST_BYTES:,} bytes")
    for name, data in files.items():
        (INDEX / name).write_bytes(data)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
