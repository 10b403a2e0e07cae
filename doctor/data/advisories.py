"""Security advisories of vLLM releases."""

import pkgutil
from functools import cache
from typing import NamedTuple

from msgspec import Struct, json


class Notice(NamedTuple):
    """A security advisory, or a known bug, of some releases of vLLM."""

    id: str
    versions: str
    summary: str


class Advisories(Struct):
    """The contents of `advisories.json`, from the OSV records of the PyPA Advisory Database."""

    made: str
    """The day of the newest record."""
    ranges: dict[str, list[str]]


ADVISORIES_URL = "https://github.com/vllm-project/vllm/security/advisories"
SUMMARIES = {
    "CVE-2026-48746": "a crafted Host header bypasses the API key",
    "CVE-2026-22778": "a video can run code, with OpenCV before 4.13",
    "CVE-2025-47277": "the PyNcclPipe KV transfer runs a peer's code",
    "CVE-2026-27893": "some models run remote code although it is off",
    "CVE-2026-22807": "a model's auto_map runs its code unasked",
    "CVE-2025-62164": "prompt embeddings can corrupt memory",
    "CVE-2025-59425": "the API key can be guessed from response times",
    "CVE-2025-48956": "huge HTTP headers stop the server, with no key needed",
    "CVE-2025-30165": "the V0 engine across nodes runs a peer's code",
    "GHSA-q9v9-qpjp-fc24": "one request stops an engine run with --skip-tokenizer-init",
}
"""Of some that are rated high or critical."""
LATER = {"GHSA-q9v9-qpjp-fc24": [">=0.28.0,<0.33.0"]}
"""Published after those records. The ranges are those at `ADVISORIES_URL`, as others quote them."""


@cache
def advisories() -> Advisories:
    return json.decode(pkgutil.get_data(__name__, "advisories.json") or b"", type=Advisories)
