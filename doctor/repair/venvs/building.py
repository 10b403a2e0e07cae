"""Build the venv of a plan, beside the folder that it will replace."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from doctor.collect.environment.target import venv_settings
from doctor.collect.runtime.venv_variables import site_folders
from doctor.repair.locks.lock import as_requirements
from doctor.repair.locks.uv import Uv, UvFailed
from doctor.repair.plan import LeftOut, NewVenv
from doctor.repair.venvs.copy_package import copy_package
from doctor.repair.venvs.files import remove_tree
from doctor.repair.venvs.loose_files import SAVED_LOCK, copy_loose_files
from doctor.repair.venvs.scripts import keep_activation, relocate
from doctor.repair.venvs.store import ID_KEY, Store
from doctor.snapshot.secrets import without_credentials


def build(
    new: NewVenv, store: Store, uv: Uv, copied: Collection[str], *, in_place: bool
) -> tuple[Path, list[LeftOut]]:
    """Build the venv in `store.building`. `copied` names the carried packages with files to copy.

    Returns its site-packages folder, and the packages whose files clash with another's.
    """
    built, venv = store.building, store.venv
    remove_tree(built)
    _create(new, store, uv, in_place)
    flags = ("--require-hashes", "--allow-empty-requirements", *uv.sources.flags)
    text = as_requirements(new.lock, strictly=True)
    addresses = (*(pin.url for pin in new.lock.pins), *new.lock.options, *uv.sources.indexes())
    # uv masks a login in what it prints, but not a token in a query.
    run = uv.ask if any("?" in address for address in addresses) else uv.show
    run("install the lock", "pip", "sync", "-", f"--python={built}/bin/python", *flags, stdin=text)
    site = Path(site_folders(str(built))[0])
    relocate(built, venv, site)
    left_out = [
        LeftOut(package, reason)
        for package in new.carried
        if package.name in copied and (reason := copy_package(package, site, venv))
    ]
    if in_place:
        keep_activation(venv, built)
        copy_loose_files(venv, new.loose_files, site)
        built.chmod(venv.stat().st_mode)
    gone = [out.package for out in left_out]
    notes = [f"Copied, not locked: {d.name} {d.version}" for d in new.carried if d not in gone]
    options = tuple(map(without_credentials, new.lock.options))
    pins = tuple(replace(pin, url=without_credentials(pin.url)) for pin in new.lock.pins)
    saved = replace(new.lock, pins=pins, options=options).noting(*notes)
    (built / SAVED_LOCK).write_text(as_requirements(saved), encoding="utf-8")
    with open(built / "pyvenv.cfg", "a") as settings:
        settings.write(f"{ID_KEY} = {os.urandom(8).hex()}\n")
    return site, left_out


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
