"""Parse a file of pinned requirements.

Format: "Requirements File Format" in pip's manual.
"""

import re
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import parse_wheel_filename

from doctor.repair.locks.lock import FORMAT, TITLE, Lock, Pin, file_name
from doctor.snapshot.cuda import major_minor
from doctor.snapshot.packages import normalized
from doctor.snapshot.secrets import without_credentials

HASH = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")
_LONGEST_PIN, _MOST_BRACKETS, _MOST_DIGITS = 20_000, 100, 100
_HASH_OPTION = re.compile(r"\s--hash(?:=|\s+)(\S*)")
_INDEX_OPTION = re.compile(
    r"(-i|--index-url|--extra-index-url|-f|--find-links)(?:\s*=\s*|\s+)(\S+)"
)
_FROM_SOURCE = re.compile(r"--no-binary [\w.-]+")
_IGNORED_OPTION = re.compile(r"--(?:only-binary|prefer-binary|pre|require-hashes)(?:[\s=].*)?")


class InvalidLock(Exception):
    """The text cannot be used as a lock. The message completes "cannot use FILE as a lock:"."""


def parse_requirements(text: str, folder: Path) -> Lock:
    """Parse pinned requirements. Relative paths in index options start at `folder`."""
    header = _header(text)
    pins, options = [], []
    for number, line in _logical_lines(text):
        try:
            if found := _INDEX_OPTION.fullmatch(line):
                address = found[2] if "://" in found[2] else (folder / found[2]).as_uri()
                options.append(f"{found[1]} {address}")
            elif line == "--no-index" or _FROM_SOURCE.fullmatch(line):
                options.append(line)
            elif not _IGNORED_OPTION.fullmatch(line):
                pins.append(parse_pin(line))
        except InvalidLock as error:
            raise InvalidLock(f"line {number}: {error}") from None
    return replace(header, pins=tuple(pins), options=tuple(options))


def parse_versions(text: str) -> Lock:
    """Parse what is pinned in any requirements file. The other requirements become notes."""
    pins, others = [], []
    for _, line in _logical_lines(text):
        if not line.startswith("-") or line.startswith(("-e", "-r", "-c")):
            try:
                pins.append(parse_pin(line))
            except InvalidLock:
                others.append(without_credentials(line)[:80])
    return replace(_header(text), pins=tuple(pins), notes=tuple(others))


def _header(text: str) -> Lock:
    title = re.search(rf"^[^\S\n]*{TITLE}(\d{{1,9}})", text, re.M)
    if not title:
        return Lock(())
    if int(title[1]) > FORMAT:
        raise InvalidLock(f"its format is {title[1]}, and this vllm-doctor reads up to {FORMAT}")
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


def parse_pin(line: str) -> Pin:
    hashes = tuple(digest.lower() for digest in _HASH_OPTION.findall(line))
    text = _HASH_OPTION.sub("", line).strip()
    require_parsable(text)
    shown = repr(without_credentials(text)[:80])
    if not all(map(HASH.fullmatch, hashes)):
        raise InvalidLock(f"a hash of {shown} is cut short or malformed")
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise InvalidLock(f"{shown} is not a pin such as name==1.2") from None
    name, marker = normalized(requirement.name), str(requirement.marker or "")
    if requirement.url:
        url, _, fragment = requirement.url.partition("#")
        hashes = hashes or tuple(HASH.findall(fragment.replace("=", ":")))
        return Pin(name, _wheel_version(url), hashes, marker, url)
    for clause in requirement.specifier:
        if clause.operator in ("==", "===") and "*" not in clause.version:
            return Pin(name, clause.version, hashes, marker)
    raise InvalidLock(f"{shown} is not pinned with ==")


def require_parsable(text: str) -> None:
    """Refuse a pin or marker that is too much for `packaging`.

    It recurses for each bracket, and makes an `int` of each run of digits.
    """
    if len(text) > _LONGEST_PIN:
        raise InvalidLock(f"a pin is over the limit of {_LONGEST_PIN:,} characters")
    steps = (1 if bracket == "(" else -1 for bracket in re.findall("[()]", text))
    if max(accumulate(steps), default=0) > _MOST_BRACKETS:
        raise InvalidLock(f"a marker is nested more than {_MOST_BRACKETS} deep")
    if re.search(rf"(?<!\d)\d{{{_MOST_DIGITS + 1}}}", text):
        raise InvalidLock(f"a number is over the limit of {_MOST_DIGITS} digits")


def _wheel_version(url: str) -> str:
    try:
        return str(parse_wheel_filename(file_name(url))[1])
    except ValueError:
        shown = without_credentials(url)[:200]
        raise InvalidLock(f"{shown} is no wheel, and only wheels can be locked") from None
