"""Writes doctor/data/advisories.json from OSV records of vLLM.

usage: .venv/bin/python scripts/make_advisories.py FOLDER

FOLDER holds the records as YAML or JSON, as `vulns/vllm` of pypa/advisory-database does.
Format: https://ossf.github.io/osv-schema/
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

TABLE = Path(__file__).parents[1] / "doctor/data/advisories.json"
Record = dict[str, Any]
_ENDS = {"fixed": "<", "last_affected": "<="}


def ranges(record: Record) -> Iterator[str]:
    """Yield the affected versions of vLLM, as a specifier for each interval."""
    for affected in record.get("affected", ()):
        if (affected["package"]["ecosystem"], affected["package"]["name"]) != ("PyPI", "vllm"):
            continue
        listed = [r["events"] for r in affected.get("ranges", ()) if r["type"] == "ECOSYSTEM"]
        if not listed:
            yield from (f"=={version}" for version in affected.get("versions", ()))
        for events in listed:
            intervals = []
            for kind, version in (pair for event in events for pair in event.items()):
                if kind == "introduced":
                    intervals.append(f">={version}")
                elif kind in _ENDS:
                    intervals[-1] += f",{_ENDS[kind]}{version}"
            yield from intervals


def table_of(records: list[Record]) -> Record:
    """Several records may be of one vulnerability, which is named by its CVE if it has one."""
    found = defaultdict[str, set[str]](set)
    for record in (record for record in records if "withdrawn" not in record):
        names = sorted([record["id"], *record.get("aliases", ())])
        found[next((n for n in names if n.startswith("CVE-")), names[0])].update(ranges(record))
    return {
        "made": max(str(record["modified"])[:10] for record in records),
        "ranges": {name: sorted(versions) for name, versions in sorted(found.items()) if versions},
    }


if __name__ == "__main__":
    if not sys.argv[1:]:
        print("no folder of OSV records was given, so the advisories stay", file=sys.stderr)
        sys.exit()
    paths = (p for p in sorted(Path(sys.argv[1]).iterdir()) if p.suffix in (".json", ".yaml"))
    if not (read := [yaml.safe_load(path.read_bytes()) for path in paths]):
        sys.exit(f"{sys.argv[1]} holds no OSV record")
    TABLE.write_text(json.dumps(table_of(read), indent=1) + "\n")
