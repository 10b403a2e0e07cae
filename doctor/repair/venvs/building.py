"""Build the venv of a plan, beside the folder that it will replace."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from doctor.collect.environment.target import venv_settings
from doctor.collect.runtime.venv_variables import site_folders
from doctor.repair.locks.lock import as_requirements
from doctor.repair.locks.uv import Uv, UvFailed
from doctor.repair.plan import LeftOut, NewVenv, NotCarried
from doctor.repair.venvs.copy_package import copy_package
from doctor.repair.venvs.files import remove_tree
from doctor.repair.venvs.installing import install
from doctor.repair.venvs.loose_files import SAVED_LOCK, copy_own_files
from doctor.repair.venvs.scripts import keep_activation, relocate
from doctor.repair.venvs.store import ID_KEY, Store
from doctor.snapshot.secrets import without_credentials


class Built(NamedTuple):
    """A new venv's site-packages folder, and what turned out to have no place in it."""

    site: Path
    left_out: list[LeftOut]
    not_carried: list[NotCarried]


def build(
    new: NewVenv,
    store: Store,
    uv: Uv,
    copied: Collection[str],
    say: Callable[[str], object],
    *,
    in_place: bool,
) -> Built:
    """Build the venv in `store.building`. `copied` names the packages with files to copy."""
    built, venv = store.building, store.venv
    remove_tree(built)
    _create(new, store, uv, in_place)
    site = Path(site_folders(str(built))[0])
    install(new.lock, built, uv, say)
    relocate(built, venv, site)
    left_out = [
        LeftOut(package, reason)
        for package in new.carried
        if package.name in copied and (reason := copy_package(package, site, venv))
    ]
    if in_place:
        keep_activation(venv, built)
    not_carried = copy_own_files(new.own_files, site)
    gone = [out.package for out in left_out]
    notes = [f"Copied, not locked: {d.name} {d.version}" for d in new.carried if d not in gone]
    options = tuple(map(without_credentials, new.lock.options))
    pins = tuple(replace(pin, url=without_credentials(pin.url)) for pin in new.lock.pins)
    saved = replace(new.lock, pins=pins, options=options).noting(*notes)
    (built / SAVED_LOCK).write_text(as_requirements(saved), encoding="utf-8")
    with open(built / "pyvenv.cfg", "a") as settings:
        settings.write(f"{ID_KEY} = {os.urandom(8).hex()}\n")
    return Built(site, left_out, not_carried)


def _create(new: NewVenv, store: Store, uv: Uv, in_place: bool) -> None:
    settings = venv_settings(str(store.venv)) if in_place else {}
    prompt = re.match(r"""['"]?([^'"]+)""", settings.get("prompt", ""))
    # uv writes the prompt into `activate` without quoting it.
    name = re.sub(r"[^\w .+-]", "_", prompt[1] if prompt else store.venv.name)
    flags = ["--no-project", f"--python={new.interpreter or new.python}", f"--prompt={name}"]
    if settings.get("include-system-site-packages", "").lower() == "true":
        flags.append("--system-site-packages")
    try:
        uv.ask(f"make a venv with Python {new.python}", "venv", *flags, str(store.building))
    except UvFailed as failure:
        if new.interpreter:
            raise
        message = f"no suitable Python is installed, and uv could not fetch {new.python}"
        raise UvFailed(message, details=failure.details) from None
