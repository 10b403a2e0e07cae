"""Security advisories of vLLM releases. Last reviewed 2026-12-25."""

from typing import NamedTuple


class Notice(NamedTuple):
    """A security advisory, or a known bug, of some releases of vLLM."""

    id: str
    versions: str
    summary: str


ADVISORIES_URL = "https://github.com/vllm-project/vllm/security/advisories"
ADVISORIES = (
    Notice("CVE-2026-48746", ">=0.3.0,<0.22.0", "a crafted Host header bypasses the API key"),
    Notice("CVE-2026-22778", ">=0.8.3,<0.14.1", "a video can run code, with OpenCV before 4.13"),
    Notice("CVE-2025-47277", ">=0.6.5,<0.8.5", "the PyNcclPipe KV transfer runs a peer's code"),
    Notice("CVE-2026-27893", ">=0.10.1,<0.18.0", "some models run remote code although it is off"),
    Notice("CVE-2026-22807", ">=0.10.1,<0.14.0", "a model's auto_map runs its code unasked"),
    Notice("CVE-2025-62164", ">=0.10.2,<0.11.1", "prompt embeddings can corrupt memory"),
    Notice("CVE-2025-59425", "<0.11.0", "the API key can be guessed from response times"),
    Notice("CVE-2025-48956", "<0.10.1.1", "huge HTTP headers stop the server, with no key needed"),
    Notice("CVE-2025-30165", ">=0.5.2,<0.10.0", "the V0 engine across nodes runs a peer's code"),
    Notice(
        "GHSA-q9v9-qpjp-fc24",
        ">=0.28.0,<0.33.0",
        "one request stops an engine run with --skip-tokenizer-init",
    ),
)
"""Some of those rated high or critical, up to November 2026, of more than a hundred in all.

The ranges are those of the advisories at `ADVISORIES_URL` as others quote them.
"""
