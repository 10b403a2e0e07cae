"""vLLM's own index, which has the nightlies and a release's builds for other CUDA versions.

    <index>/<nightly or version>/index.html                   links to vllm/, cu129/, cpu/, ...
    <index>/<nightly or version>/[cu129/]vllm/metadata.json   a list of wheels, with no hashes
    <index>/<commit>/vllm-....whl

Source: `.buildkite/scripts/generate-nightly-index.py` in vLLM.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from email.parser import HeaderParser
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from msgspec import DecodeError, Struct, json
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import parse_wheel_filename

from doctor.analysis.packages import satisfies
from doctor.repair.errors import FetchError, NotFound, RepairError
from doctor.repair.locks.reading import file_name
from doctor.repair.locks.sources import Sources
from doctor.repair.locks.web import Web, hash_of
from doctor.repair.stacks.release import Release
from doctor.repair.stacks.table import pythons_of
from doctor.repair.stacks.wheels import companion_pins, exact_pins, read_vllm_wheel
from doctor.snapshot.secrets import without_credentials

DEFAULT_INDEX = "https://wheels.vllm.ai"


class Wheel(NamedTuple):
    url: str
    version: str
    variant: str
    """Such as `cu129`; empty for the default build."""

    @property
    def cuda(self) -> tuple[int, int]:
        return divmod(int(self.variant[2:] or 0), 10)


class Fetched(NamedTuple):
    wheel: Wheel
    hash: str
    release: Release


class _Entry(Struct):
    package_name: str
    platform_tag: str
    path: str


class VllmIndex:
    def __init__(
        self, address: str | None, sources: Sources, machine: str, say: Callable[[str], object]
    ) -> None:
        address = address or DEFAULT_INDEX
        address = address if "://" in address else Path(os.path.abspath(address)).as_uri()
        self._web = Web(sources, address)
        self._root = without_credentials(address).rstrip("/")
        self._machine = machine
        self._say = say

    def builds(self, folder: str) -> Iterator[Wheel]:
        """The CUDA variants that `folder` has for this machine, oldest CUDA first."""
        base = f"{self._root}/{folder}/"
        page = self._web.page(base + "index.html" * base.startswith("file:")).decode(
            errors="replace"
        )
        names = set(re.findall(r"""href=["'](?:[^"']*/)?(cu\d{3})/?["']""", page))
        for variant in sorted(names):
            if wheel := self._wheel(folder, variant):
                yield wheel

    def nightly(self, cuda_major: int) -> Fetched:
        """Of several builds, the one for the oldest driver."""
        listed = (wheel for wheel in self.builds("nightly") if wheel.cuda[0] == cuda_major)
        # The default build need not have a folder under its CUDA's name.
        wheel = next(listed, None) or self._wheel("nightly", "")
        fetched = self.fetch(wheel) if wheel else None
        if not fetched or fetched.release.vllm.cuda_major != cuda_major:
            raise RepairError(f"{self._root} has no CUDA {cuda_major} nightly for {self._machine}")
        if not commit_of(fetched.wheel):
            raise RepairError(
                f"{fetched.wheel.url} is in no commit's folder, so it cannot be frozen"
            )
        return fetched

    def fetch(self, wheel: Wheel) -> Fetched:
        self._say(f"Fetching {file_name(wheel.url)} to hash and read it")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, file_name(wheel.url))
            self._web.download(wheel.url, path)
            part, text = read_vllm_wheel(path)
            digest = hash_of(path)
        metadata = HeaderParser().parsestr(text)
        allowed = metadata.get("Requires-Python", "")
        pythons = tuple(p for p in pythons_of(wheel.version) if satisfies(p, allowed))
        requirements = _well_formed(metadata.get_all("Requires-Dist", []))
        pins = companion_pins(exact_pins(requirements, "3.12", self._machine))
        return Fetched(wheel, digest, Release(wheel.version, part, pythons=pythons, pins=pins))

    def _wheel(self, folder: str, variant: str) -> Wheel | None:
        address = "/".join(filter(None, [self._root, folder, variant, "vllm/metadata.json"]))
        try:
            entries = json.decode(self._web.page(address), type=list[_Entry])
            urls = [
                urljoin(address, entry.path)
                for entry in entries
                if entry.package_name == "vllm" and entry.platform_tag.endswith(self._machine)
            ]
            # Its `version` field leaves the variant out.
            found = [(parse_wheel_filename(file_name(url))[1], url) for url in urls]
        except NotFound:
            return None
        except (DecodeError, RecursionError, ValueError):
            raise FetchError(f"{address} is not a list of wheels") from None
        if not found:
            return None
        version, url = max(found)
        if urlsplit(url)[:2] != urlsplit(address)[:2] or re.search(r"[\s#]", url):
            raise FetchError(f"{address} names a wheel outside this index")
        return Wheel(url, str(version), variant)


def commit_of(wheel: Wheel) -> str | None:
    found = re.search(r"/([0-9a-f]{40})/[^/]+$", wheel.url)
    return found[1] if found else None


def _well_formed(lines: list[str]) -> Iterator[Requirement]:
    for line in lines:
        with suppress(InvalidRequirement):
            yield Requirement(line)
