"""Install a lock into an empty folder, and make sure that the files are those of its wheels."""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from doctor.collect.runtime.venv_variables import site_folders
from doctor.repair.locks.lock import Lock, as_requirements
from doctor.repair.locks.uv import Uv, UvFailed
from doctor.repair.venvs.files import remove_tree
from doctor.repair.venvs.records import changed_files, read_records

# `uv cache clean` waits for every running uv, and `uv run` may run for days.
# Source: UV_LOCK_TIMEOUT in "Environment variables" in uv's manual.
_SHORT_WAIT = {"UV_LOCK_TIMEOUT": "5"}


def install(
    lock: Lock, built: Path, uv: Uv, say: Callable[[str], object], python: str | None = None
) -> None:
    """Install into the venv `built`, or with `python` into a folder that is laid out like one.

    uv checks a wheel's hash as it downloads it, and later hard-links the files that it unpacked.

    So a file that is edited in place, in any venv, is edited in uv's cache too.
    """
    where = (
        [f"--python={python}", f"--prefix={built}"] if python else [f"--python={built}/bin/python"]
    )
    _run(uv, "install the lock", lock, where, "sync", "--allow-empty-requirements")
    site = Path(site_folders(str(built))[0])
    if not (changed := _changed(site, lock.versions)):
        return
    say(f"Fetching {', '.join(changed)} again, since some files do not match the RECORD")
    again = replace(lock, pins=tuple(pin for pin in lock.pins if pin.name in changed))
    empty_cache = built / "uv-cache"
    flags = ("--no-deps", "--reinstall", f"--cache-dir={empty_cache}", "--requirements")
    _run(uv, "fetch them again", again, where, "install", *flags)
    remove_tree(empty_cache)
    # What differs even now came so in a wheel with the lock's hash: its RECORD is wrong.
    as_published = _changed(site, changed)
    if in_cache := [name for name, files in changed.items() if files != as_published.get(name)]:
        say(f"uv's cache has a changed copy of {', '.join(in_cache)}; clearing it")
        impatient = Uv(uv.sources._replace(env=_SHORT_WAIT | uv.sources.env))
        with suppress(UvFailed):
            impatient.show("clear it", "cache", "clean", *in_cache)


def _run(uv: Uv, doing: str, lock: Lock, where: list[str], *command: str) -> None:
    flags = (*where, "--require-hashes", *uv.sources.flags)
    addresses = (*(pin.url for pin in lock.pins), *lock.options, *uv.sources.indexes())
    # uv masks a login in what it prints, but not a token in a query.
    run = uv.ask if any("?" in address for address in addresses) else uv.show
    run(doing, "pip", *command, "-", *flags, stdin=as_requirements(lock, strictly=True))


def _changed(site: Path, names: Collection[str]) -> dict[str, list[str]]:
    records = read_records(map(str, site.glob("*.dist-info")))
    return changed_files(records, records.keys() & set(names))
