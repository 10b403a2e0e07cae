"""vLLM's own index, which has the nightlies and a release's builds for other CUDA versions.

    <index>/<nightly or version>/index.html                   links to vllm/, cu129/, cpu/, ...
    <index>/<nightly or version>/[cu129/]vllm/metadata.json   a list of wheels, with no hashes
    <index>/<commit>/vllm-....whl

Source: `.buildkite/scripts/generate-nightly-index.py` in vLLM.
"""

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
from doctor.analysis.stacks.release import Release
from doctor.analysis.stacks.table import pythons_of
from doctor.repair.errors import FetchError, NotFound, RepairError
from doctor.repair.locks.lock import file_name
from doctor.repair.locks.sources import Sources
from doctor.repair.locks.web import Web, hash_of
from doctor.repair.stacks.wheels import companion_pins, exact_pins, read_vllm_wheel
from doctor.snapshot.secrets import without_credentials

DEFAULT_INDEX = "https://wheels.vllm.ai"


class IndexedWheel(NamedTuple):
    """A wheel that vLLM's index lists."""

    url: str
    version: str
    variant: str
    """Such as `cu129`; empty for the default build."""

    @property
    def cuda(self) -> tuple[int, int]:
        return divmod(int(self.variant[2:] or 0), 10)

    @property
    def commit(self) -> str | None:
        found = re.search(r"/([0-9a-f]{40})/[^/]+$", self.url)
        return found[1] if found else None


class FetchedWheel(NamedTuple):
    """A wheel with what was learnt by downloading it."""

    wheel: IndexedWheel
    hash: str
    release: Release


class _MetadataEntry(Struct):
    package_name: str
    platform_tag: str
    path: str


class VllmIndex:
    """Lists and fetches the wheels for one processor. `address` may name a mirror or a folder."""

    def __init__(
        self, address: str | None, sources: Sources, machine: str, say: Callable[[str], object]
    ) -> None:
        address = address or DEFAULT_INDEX
        address = address if "://" in address else Path(os.path.abspath(address)).as_uri()
        self._web = Web(sources, address)
        self._root = without_credentials(address).rstrip("/")
        self._machine = machine
        self._say, self._announce = say, sources.announce

    def builds(self, folder: str) -> Iterator[IndexedWheel]:
        """Yield the CUDA variants that `folder` has for this machine, oldest CUDA first."""
        self._announce(self._root)
        base = f"{self._root}/{folder}/"
        address = f"{base}index.html" if base.startswith("file:") else base
        page = self._web.page(address).decode(errors="replace")
        names = set(re.findall(r"""href=["'](?:[^"']*/)?(cu\d{3})/?["']""", page))
        for variant in sorted(names):
            if wheel := self._wheel(folder, variant):
                yield wheel

    def nightly(self, cuda_major: int) -> FetchedWheel:
        """Fetch the latest nightly for a major CUDA version, in its build for the oldest driver."""
        listed = (wheel for wheel in self.builds("nightly") if wheel.cuda[0] == cuda_major)
        # The default build need not have a folder under its CUDA's name.
        wheel = next(listed, None) or self._wheel("nightly", "")
        fetched = self.fetch(wheel) if wheel else None
        if not fetched or fetched.release.vllm.cuda_major != cuda_major:
            raise RepairError(f"{self._root} has no CUDA {cuda_major} nightly for {self._machine}")
        if not fetched.wheel.commit:
            url = fetched.wheel.url
            raise RepairError(f"{url} is in no commit's folder, so it cannot be frozen")
        return fetched

    def fetch(self, wheel: IndexedWheel) -> FetchedWheel:
        """Download a wheel to hash it and to read its kernels and pins. The file is not kept."""
        self._say(f"Fetching {file_name(wheel.url)} to hash and read it")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, file_name(wheel.url))
            self._web.download(wheel.url, path)
            binaries, text = read_vllm_wheel(path)
            digest = hash_of(path)
        metadata = HeaderParser().parsestr(text)
        allowed = metadata.get("Requires-Python", "")
        pythons = tuple(p for p in pythons_of(wheel.version) if satisfies(p, allowed))
        requirements = _well_formed(metadata.get_all("Requires-Dist", []))
        pins = companion_pins(exact_pins(requirements, "3.12", self._machine))
        return FetchedWheel(
            wheel, digest, Release(wheel.version, binaries, pythons=pythons, pins=pins)
        )

    def _wheel(self, folder: str, variant: str) -> IndexedWheel | None:
        address = "/".join(filter(None, [self._root, folder, variant, "vllm/metadata.json"]))
        try:
            entries = json.decode(self._web.page(address), type=list[_MetadataEntry])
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
        return IndexedWheel(url, str(version), variant)


def _well_formed(lines: list[str]) -> Iterator[Requirement]:
    for line in lines:
        with suppress(InvalidRequirement):
            yield Requirement(line)
