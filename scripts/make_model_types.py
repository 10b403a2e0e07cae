"""Writes doctor/data/model_types.json: which releases can read each type of model.

usage: .venv/bin/python scripts/make_model_types.py

For transformers it is the first release with the type. vLLM's releases are listed for the types
that it reads by itself. Only the files that hold those tables are fetched.
"""

import io
import json
import sys
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from make_release_index import VERSIONS, spans
from make_releases import newest
from packaging.version import Version
from release_index.fetch import RemoteFile

from doctor.collect.capabilities.support import types_of_transformers, types_of_vllm
from doctor.pysource.source import Package
from doctor.repair.locks.resolver import address_of

TABLE = Path(__file__).parents[1] / "doctor/data/model_types.json"
OLDEST_TRANSFORMERS = Version("4.43")
"""What vLLM 0.6.0 requires."""
_AUTO = ("configuration_auto.py", "auto_mappings.py")


@contextmanager
def unpacked(name: str, version: str, *endings: str) -> Iterator[str]:
    print(f"reading {name} {version}", file=sys.stderr)
    file = RemoteFile(address_of(newest(f"{name}=={version}").files[0]))
    with (
        zipfile.ZipFile(io.BufferedReader(file, 1 << 18)) as wheel,
        tempfile.TemporaryDirectory() as folder,
    ):
        wheel.extractall(folder, (path for path in wheel.namelist() if path.endswith(endings)))
        yield f"{folder}/{name}"


def of_transformers(version: str) -> set[str]:
    with unpacked("transformers", version, *_AUTO) as folder:
        return types_of_transformers(folder) or sys.exit(f"transformers {version} has no types")


def of_vllm(version: str) -> set[str]:
    with unpacked("vllm", version, "vllm/transformers_utils/config.py") as folder:
        return types_of_vllm(Package(folder)) or sys.exit(f"vLLM {version} has no types")


def transformers_releases() -> Iterator[str]:
    """Newest first. Patch releases count, since some add a model."""
    version = newest("transformers").version
    while Version(version) >= OLDEST_TRANSFORMERS:
        yield version
        version = newest(f"transformers<{version}").version


def main() -> None:
    releases = list(transformers_releases())
    with ThreadPoolExecutor(4) as pool:
        theirs, own = list(pool.map(of_transformers, releases)), list(pool.map(of_vllm, VERSIONS))
    first = {
        kind: version for version, kinds in zip(releases, theirs, strict=True) for kind in kinds
    }
    having = defaultdict(set)
    for version, kinds in zip(VERSIONS, own, strict=True):
        for kind in kinds & first.keys():
            having[kind].add(version)
    table = {"transformers": first, "vllm": {kind: spans(found) for kind, found in having.items()}}
    TABLE.write_text(json.dumps(table, indent=0, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
