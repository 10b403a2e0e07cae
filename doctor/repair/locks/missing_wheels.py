"""Find the wheels of a lock that the folders of an install with no index do not have."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from doctor.repair.errors import RepairError
from doctor.repair.locks.lock import Lock, Pin
from doctor.repair.locks.sources import Sources, is_local, local_path
from doctor.repair.locks.web import has_hash


def require_wheels(
    lock: Lock, python: str, machine: str, sources: Sources, *, compare_hashes: bool
) -> None:
    """Raise `RepairError`, listing them all. uv would name only the first."""
    named = [line.split()[-1] for line in lock.options if line.startswith(("--find-links", "-f "))]
    links = [*sources.find_links, *named, *filter(None, [sources.env.get("UV_FIND_LINKS")])]
    folders = [local_path(link) for link in links if is_local(link)]
    only_folders = len(folders) == len(links) and all(folder.is_dir() for folder in folders)
    if not (sources.no_index and folders and only_folders) or "find-links" in sources.settings:
        return
    files = _by_name(folders)
    # A wheel that is named by its address may be in uv's cache.
    pins = [pin for pin in lock.for_python(python, machine).pins if not pin.url]
    problems = [
        f"{pin.name}=={pin.version}: {problem}"
        for pin in pins
        if (problem := _problem(pin, files.get(pin.name, []), python, machine, compare_hashes))
    ]
    if problems:
        raise RepairError(
            f"{len(problems)} of the lock's {len(pins)} wheels are missing from "
            f"{', '.join(map(str, folders))}",
            details=problems,
        )


def _by_name(folders: list[Path]) -> dict[str, list[tuple[Version, Path]]]:
    files: dict[str, list[tuple[Version, Path]]] = {}
    for path in (path for folder in folders for path in sorted(folder.iterdir())):
        parse = parse_wheel_filename if path.suffix == ".whl" else parse_sdist_filename
        with suppress(ValueError):
            name, version = parse(path.name)[:2]
            files.setdefault(name, []).append((version, path))
    return files


def _problem(
    pin: Pin, files: list[tuple[Version, Path]], python: str, machine: str, compare_hashes: bool
) -> str | None:
    wanted = Version(pin.version)
    same = [path for version, path in files if wanted in (version, Version(version.public))]
    if not (present := [path for path in same if path.is_file()]):
        return "not there"
    if not (fitting := list(_fitting(present, python, machine))):
        return f"{present[0].name} is not for Python {python} on {machine}"
    if compare_hashes and pin.hashes and not any(has_hash(path, pin.hashes) for path in fitting):
        return f"{fitting[0].name} does not have the lock's hash; copy it again"
    return None


def _fitting(files: list[Path], python: str, machine: str) -> Iterator[Path]:
    version, own = tuple(map(int, python.split("."))), f"cp{python.replace('.', '')}"
    tags = (*cpython_tags(version, [own], ["any"]), *compatible_tags(version, own, ["any"]))
    loadable = {(tag.interpreter, tag.abi) for tag in tags}
    for path in files:
        if path.suffix != ".whl" or any(
            (tag.interpreter, tag.abi) in loadable and tag.platform.endswith(("any", machine))
            for tag in parse_wheel_filename(path.name)[3]
        ):
            yield path
