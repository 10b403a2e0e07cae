"""Work out which packages to replace in an environment that cannot be swapped as a whole."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from doctor.analysis.callers import declared_ranges, is_allowed
from doctor.analysis.packages import is_in_user_site, parse_version, requirements_of
from doctor.findings import Finding, Tag
from doctor.remedies.instructions import Instructions
from doctor.remedies.render.fix import NEW_VENV
from doctor.repair.carry_over import PART_OF_CUDA, conflicts, is_superseded
from doctor.repair.errors import RepairError
from doctor.repair.installed_packages import InstalledPackages, described
from doctor.repair.locks.lock import Lock, Pin
from doctor.repair.plan import InPlace, PackageChange
from doctor.repair.venvs.records import changed_files, read_records
from doctor.snapshot.packages import Distribution

_CONDA_NAMES = {"torch": "pytorch"}


def plan_in_place(
    old: InstalledPackages, lock: Lock, kept: Collection[str], findings: Sequence[Finding]
) -> tuple[InPlace, list[str]]:
    """Return the change, and notes on the packages that stay although they no longer fit.

    `kept` names the parts of the stack that the lock lacks, and `findings` are those to mend.
    """
    site, stack = site_to_install_into(old), lock.versions
    afresh = {name for aim in old.aims for name in aim.afresh} | old.damaged
    moving = {pin.name for pin in lock.pins if not _is_installed(old, pin)}
    own = {name for name, package in old.packages.items() if old.is_own(package)}
    removed = {name for name in own - stack.keys() - set(kept) if _has_to_go(old, name, stack)}
    again = (afresh | _mended_by_reinstalling(old, findings, moving)) & own & stack.keys()
    again |= _sharing_a_library(old, (moving | removed) & own, own & stack.keys())
    _refuse_to_touch_others(old, site, {name: stack[name] for name in moving - own})
    incoming = tuple(pin for pin in lock.pins if pin.name in moving | again)
    outgoing = tuple(
        package
        for package in old.snapshot.distributions.require()
        if package.name in moving | again | removed and old.is_own(package)
    )
    if unlisted := next(
        (d for d in outgoing if not Path(d.metadata_path, "RECORD").exists()), None
    ):
        raise RepairError(
            f"{unlisted.metadata_path} has no RECORD, so its files are not known; --dest builds a "
            "new venv"
        )
    changes = tuple(
        PackageChange(
            name, described(old.packages[name]) if name in old.packages else None, stack.get(name)
        )
        for name in sorted(moving | removed)
    )
    unmet = [
        f"{name} {package.version} stays, though {reason}"
        for name, package in sorted(old.packages.items())
        if name not in stack and name not in removed
        if (reason := next(conflicts(old, package, stack, str(old.python)), None))
    ]
    python = old.snapshot.interpreter.require().executable
    return InPlace(python, str(site), replace(lock, pins=incoming), outgoing, changes), unmet


def site_to_install_into(old: InstalledPackages) -> Path:
    """It is where pip put vLLM, or else the interpreter's own folder for packages."""
    interpreter = old.snapshot.interpreter.require()
    if old.site:
        return old.site
    if old.vllm and old.is_own(old.vllm) and is_in_user_site(old.snapshot, "vllm"):
        return Path(old.vllm.location)
    for folder in map(Path, interpreter.import_path):
        is_a_site = re.search(rf"/python{old.python}t?/(?:site|dist)-packages$", str(folder))
        is_its_own = (
            folder.is_relative_to(interpreter.prefix) and str(folder) != interpreter.user_site
        )
        if is_a_site and is_its_own:
            return folder
    raise RepairError(f"{interpreter.executable} has no folder for packages; --dest builds a venv")


def foreign_packages(old: InstalledPackages) -> tuple[Distribution, ...]:
    """Those that can be neither replaced nor hidden by a package of pip's."""
    site = site_to_install_into(old)
    return tuple(
        package
        for package in old.packages.values()
        if not (old.is_own(package) or _comes_after(old, package, site))
        if parse_version(package.version)
    )


def _is_installed(old: InstalledPackages, pin: Pin) -> bool:
    package = old.packages.get(pin.name)
    if package and not old.is_own(package):
        return parse_version(package.version) == parse_version(pin.version)
    return bool(package and old.is_the_wheel_of(package, pin))


def _has_to_go(old: InstalledPackages, name: str, stack: dict[str, str]) -> bool:
    """Other programs use such an environment too, so only what would do harm is removed."""
    if is_superseded(name, stack) or any(name in aim.unwanted for aim in old.aims):
        return True
    is_unfit = any(conflicts(old, old.packages[name], stack, str(old.python)))
    is_unfit |= "vllm" in stack and not is_allowed(
        declared_ranges(old.packages[name]), stack["vllm"]
    )
    if not (name in old.of_vllm and (is_unfit or PART_OF_CUDA.fullmatch(name))):
        return False
    others = (package for other, package in old.packages.items() if other not in old.of_vllm)
    return not any(r.name == name for d in others for r in requirements_of(old.snapshot, d))


def _mended_by_reinstalling(
    old: InstalledPackages, findings: Sequence[Finding], moving: Collection[str]
) -> set[str]:
    if moving:
        return set()
    names = {"vllm"} if any(Tag.FIXED_BY_VLLM_WHEEL in f.tags for f in findings) else set()
    if any(Tag.FIXED_BY_REINSTALL in f.tags for f in findings):
        ours = (
            d for d in old.packages.values() if d.name in old.of_vllm | {"vllm"} and old.is_own(d)
        )
        records = read_records(package.metadata_path for package in ours)
        names |= changed_files(records, records.keys()).keys()
    return names


def _sharing_a_library(
    old: InstalledPackages, leaving: Collection[str], staying: Collection[str]
) -> set[str]:
    """NVIDIA's wheels for two CUDA versions have the same paths, and the later install wins."""

    def libraries(names: Collection[str]) -> Iterator[tuple[str, str]]:
        folders = (old.packages[n].metadata_path for n in names if PART_OF_CUDA.fullmatch(n))
        for name, record in read_records(folders).items():
            yield from ((name, path) for path in record if ".so" in Path(path).suffixes)

    gone = {path for _, path in libraries(leaving)}
    return {name for name, path in libraries(staying) if path in gone} if gone else set()


def _comes_after(old: InstalledPackages, package: Distribution, site: Path) -> bool:
    path = old.snapshot.interpreter.require().import_path
    return str(site) in path and package.location in path[path.index(str(site)) + 1 :]


def _refuse_to_touch_others(old: InstalledPackages, site: Path, wanted: dict[str, str]) -> None:
    present = (old.packages[name] for name in sorted(wanted) if name in old.packages)
    if not (held := [d for d in present if not _comes_after(old, d, site)]):
        return
    interpreter = old.snapshot.interpreter.require()
    command = ("vllm-doctor", "fix", "--python", interpreter.executable, "--dest", NEW_VENV)
    steps = [Instructions("Build a new venv elsewhere, and leave this as it is", (command,))]
    if interpreter.kind == "conda" and all(d.location == str(site) for d in held):
        specs = (_conda_spec(package, wanted[package.name]) for package in held)
        install = ("conda", "install", "--prefix", interpreter.prefix, *specs)
        steps.insert(0, Instructions("Let conda move them, and run fix again", (install,)))
    raise RepairError(
        "the stack needs other versions of packages that pip did not install in this environment",
        details=[f"{d.name} {d.version} in {d.location} -> {wanted[d.name]}" for d in held],
        next_steps=steps,
    )


def _conda_spec(package: Distribution, wanted: str) -> str:
    """A range, since a channel need not have the very version that the index has."""
    version, present = Version(wanted), parse_version(package.version)
    relation = "<=" if present and version < present else ">="
    return f"{_CONDA_NAMES.get(package.name, package.name)}{relation}{version.public}"
