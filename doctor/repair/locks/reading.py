"""Read a lock: pinned requirements, a `pylock.toml`, or a project with a `uv.lock`.

Formats: "Requirements File Format" in pip's manual, and the `pylock.toml` specification at
packaging.python.org.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from msgspec import DecodeError, Struct, convert, field, toml
from msgspec.structs import replace
from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion

from doctor.repair.errors import RepairError
from doctor.repair.locks.lock import FORMAT, TITLE, Lock, Pin
from doctor.repair.locks.uv import Uv
from doctor.snapshot.cuda import major_minor
from doctor.snapshot.packages import normalized
from doctor.snapshot.secrets import without_credentials
from doctor.text import decode, without_colors

MAX_BYTES, MOST_LINES, MOST_PINS = 16 << 20, 300_000, 10_000
_LONGEST_PIN, _MOST_BRACKETS, _MOST_DIGITS = 20_000, 100, 100
# tomllib takes quadratic time and memory over the parts of a dotted key.
_LONG_KEY = r"(?m)^(?:[^=.#\n]*\.){100}"
_HASH = re.compile(r"\s--hash(?:=|\s+)(\S*)")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")
_PLAIN_PIN = re.compile(r"([A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?)==(\d+(?:\.\d+)*)")
_INDEX_OPTION = re.compile(
    r"(-i|--index-url|--extra-index-url|-f|--find-links)(?:\s*=\s*|\s+)(\S+)"
)
_IDLE_OPTION = re.compile(r"--(?:only-binary|prefer-binary|pre|require-hashes)(?:[\s=].*)?")


class Unreadable(Exception):
    pass


class PylockFile(Struct):
    url: str = ""
    path: str = ""
    size: int = 0
    hashes: dict[str, str] = {}
    uploaded: Any = field(default=None, name="upload-time")

    @property
    def digests(self) -> list[str]:
        named = (f"{kind}:{digest}" for kind, digest in self.hashes.items())
        return list(filter(_DIGEST.fullmatch, named))


class PylockPackage(Struct):
    name: str
    version: str = ""
    marker: str = ""
    wheels: list[PylockFile] = []
    archive: PylockFile | None = None

    @property
    def files(self) -> list[PylockFile]:
        return [self.archive] if self.archive else self.wheels


def read_lock(path: str, uv: Uv) -> Lock:
    if "://" in path and not os.path.exists(path):
        raise RepairError(f"{without_credentials(path)} is an address; --lock takes a file")
    file = Path(path, "uv.lock") if os.path.isdir(path) else Path(path)
    try:
        with open(file, "rb") as source:
            data = source.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise Unreadable(f"it is larger than {MAX_BYTES >> 20} MiB")
        lock = _whichever(_plain(decode(data)), file.absolute(), uv)
        if len(lock.pins) > MOST_PINS:
            raise Unreadable(f"it is over the limit of {MOST_PINS:,} pins")
        if "vllm" not in lock.versions:
            raise Unreadable("it pins no vLLM" if lock.pins else "it holds no pins")
    except OSError as error:
        raise RepairError(f"cannot read {file}: {error.strerror}") from None
    except Unreadable as error:
        raise RepairError(without_credentials(f"cannot use {file} as a lock: {error}")) from None
    return lock if lock.about else replace(lock, about=f"the pins in {file.name}")


def _plain(text: str) -> str:
    """As it was before an editor, a web page or a terminal had it."""
    return without_colors(re.sub(r"\r\n?", "\n", text)).replace("\u00a0", " ")


def _whichever(text: str, file: Path, uv: Uv) -> Lock:
    if "\0" in text:
        raise Unreadable("it is not text")
    if text.count("\n") > MOST_LINES:
        raise Unreadable(f"it is over the limit of {MOST_LINES:,} lines")
    if re.search(r"^lock-version *=", text, re.M):
        if re.search(_LONG_KEY, text):
            raise Unreadable("it is nested too deeply")
        return Lock(tuple(pin for p in parse_pylock(text) for pin in _pylock_pins(p, file)))
    if file.name == "uv.lock":
        flags = ("--frozen", "--no-emit-workspace", "--no-dev", f"--project={file.parent}")
        text = uv.ask(f"read {file}", "export", "--format=requirements-txt", *flags)
    return parse_requirements(text, file.parent)


def parse_requirements(text: str, folder: Path) -> Lock:
    header = _header(text)
    pins, options = [], []
    for number, line in _logical_lines(text):
        try:
            if found := _INDEX_OPTION.fullmatch(line):
                address = found[2] if "://" in found[2] else (folder / found[2]).as_uri()
                options.append(f"{found[1]} {address}")
            elif line == "--no-index":
                options.append(line)
            elif not _IDLE_OPTION.fullmatch(line):
                pins.append(_pin(line))
        except Unreadable as error:
            raise Unreadable(f"line {number}: {error}") from None
    return replace(header, pins=tuple(pins), options=tuple(options))


def _header(text: str) -> Lock:
    title = re.search(rf"^[^\S\n]*{TITLE}(\d{{1,9}})", text, re.M)
    if not title:
        return Lock(())
    if int(title[1]) > FORMAT:
        raise Unreadable(f"its format is {title[1]}, and this vllm-doctor reads up to {FORMAT}")
    lines = [(k, v.strip()) for k, v in re.findall(r"^[ \t]*# (\w+):\s(.*)", text, re.M)]
    fields = dict(lines)
    download = fields.get("download", "")
    return Lock(
        (),
        about=fields.get("about", ""),
        pythons=tuple(re.findall(r"\b3\.\d{1,2}\b", fields.get("python", ""))),
        machine=fields.get("machine", ""),
        glibc=major_minor(fields.get("glibc", "")),
        download=int(download) if re.fullmatch(r"\d{1,15}", download) else 0,
        notes=tuple(value for key, value in lines if key == "note"),
    )


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    first = 0
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(?:^|\s)#.*", "", raw).strip(" \t\x1a\ufeff")
        first = first or number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := " ".join(parts).strip():
                yield first, whole
            parts, first = [], 0


def _pin(line: str) -> Pin:
    hashes = tuple(digest.lower() for digest in _HASH.findall(line))
    text = _HASH.sub("", line).strip()
    _require_simple(text)
    shown = repr(without_credentials(text)[:80])
    if not all(map(_DIGEST.fullmatch, hashes)):
        raise Unreadable(f"a hash of {shown} is cut short or malformed")
    if plain := _PLAIN_PIN.fullmatch(text):
        return Pin(normalized(plain[1]), plain[2], hashes)
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise Unreadable(f"{shown} is not a pin such as name==1.2") from None
    name, marker = normalized(requirement.name), str(requirement.marker or "")
    if requirement.url:
        url, _, fragment = requirement.url.partition("#")
        hashes = hashes or tuple(_DIGEST.findall(fragment.replace("=", ":")))
        return Pin(name, _version_in(url), hashes, marker, url)
    exact = [
        s.version
        for s in requirement.specifier
        if s.operator in ("==", "===") and "*" not in s.version
    ]
    if not exact:
        raise Unreadable(f"{shown} is not pinned with ==")
    return Pin(name, exact[0], hashes, marker)


def _require_simple(text: str) -> None:
    """`packaging` recurses for each bracket, and makes an `int` of each run of digits."""
    if len(text) > _LONGEST_PIN:
        raise Unreadable(f"a pin is over the limit of {_LONGEST_PIN:,} characters")
    steps = (1 if bracket == "(" else -1 for bracket in re.findall("[()]", text))
    if max(accumulate(steps), default=0) > _MOST_BRACKETS:
        raise Unreadable(f"a marker is nested more than {_MOST_BRACKETS} deep")
    if re.search(rf"(?<!\d)\d{{{_MOST_DIGITS + 1}}}", text):
        raise Unreadable(f"a number is over the limit of {_MOST_DIGITS} digits")


def file_name(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2]


def _version_in(url: str) -> str:
    try:
        return str(parse_wheel_filename(file_name(url))[1])
    except (InvalidWheelFilename, InvalidVersion, ValueError):
        shown = without_credentials(url)[:200]
        raise Unreadable(f"{shown} is no wheel, and only wheels can be locked") from None


def parse_pylock(text: str) -> list[PylockPackage]:
    try:
        document = toml.decode(text)
        if not str(document.get("lock-version")).startswith("1."):
            raise Unreadable("its lock-version is not 1")
        return convert(document.get("packages", []), list[PylockPackage])
    except (DecodeError, RecursionError, ValueError) as error:
        raise Unreadable(f"it is not a sound pylock.toml: {error}") from None


def _pylock_pins(package: PylockPackage, lock: Path) -> Iterator[Pin]:
    if not package.files:
        raise Unreadable(f"{package.name} has no wheel, and only wheels can be locked")
    _require_simple(package.marker)
    try:
        marker = str(Marker(package.marker)) if package.marker else ""
    except InvalidMarker:
        raise Unreadable(f"the marker of {package.name} is malformed") from None
    if not package.archive and "+" not in package.version:
        hashes = tuple(digest for file in package.files for digest in file.digests)
        yield replace(_pin(f"{package.name}=={package.version}"), hashes=hashes, marker=marker)
        return
    # A build such as 2.6.0+cu124 is on no common index, so its own address is kept.
    for file in package.files:
        url = file.url or urljoin(lock.as_uri(), file.path)
        python = re.search(r"-cp3(\d+)-cp3", file_name(url))
        machine = re.search(r"_(x86_64|aarch64)\.whl$", file_name(url))
        conditions = [f"({marker})"] * bool(marker)
        conditions += [f'python_version == "3.{python[1]}"'] if python else []
        conditions += [f'platform_machine == "{machine[1]}"'] if machine else []
        free_threaded = re.search(r"-cp3\d+t-", file_name(url))
        if re.search(r"linux|-any\.whl$", file_name(url)) and not free_threaded:
            pin = _pin(f"{package.name} @ {url}")
            yield replace(pin, hashes=tuple(file.digests), marker=" and ".join(conditions))
