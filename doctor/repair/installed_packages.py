"""Which of an environment's packages can go into a new venv as they are."""

import re
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from doctor.analysis.packages import (
    installed_if_known,
    minor_of,
    parse_version,
    vllm_dependency_names,
)
from doctor.remedies.render.rebuild import package_goals
from doctor.repair.findings import roots
from doctor.repair.inspection import InspectedEnv, own_site, with_stranded_packages
from doctor.repair.locks.lock import Pin, file_name
from doctor.repair.venvs.conda import files_of_conda
from doctor.repair.venvs.copy_package import can_copy
from doctor.snapshot.packages import Distribution


class InstalledPackages:
    """The packages of the examined environment, and which can go into a new venv as they are."""

    def __init__(self, inspected: InspectedEnv, *, in_place: bool) -> None:
        self.snapshot = with_stranded_packages(inspected.snapshot)
        self.stranded = self.snapshot is not inspected.snapshot
        """They are on disk, and the venv's Python does not see them."""
        self.site = own_site(self.snapshot)
        self.in_place = in_place
        self.packages = installed_if_known(self.snapshot)
        self.vllm = self.packages.get("vllm")
        interpreter = self.snapshot.interpreter.value
        self.python = minor_of(interpreter.version) if interpreter else None
        is_conda = interpreter and interpreter.kind == "conda"
        self._conda = Path(interpreter.prefix).resolve() if interpreter and is_conda else None
        self.aims = [goals for f in roots(inspected.report) for goals in package_goals(f.remedy)]

    @cached_property
    def of_vllm(self) -> frozenset[str]:
        """The names of the packages that are there because the installed vLLM requires them."""
        return vllm_dependency_names(self.snapshot) if self.vllm else frozenset()

    @cached_property
    def damaged(self) -> set[str]:
        listed = {files.package for files in self.snapshot.missing_files.value or ()}
        copies = [d.name for d in self.snapshot.distributions.value or () if self.is_own(d)]
        doubled = {name for name in copies if copies.count(name) > 1}
        return listed | doubled | {name for name, d in self.packages.items() if d.unreadable}

    def is_own(self, package: Distribution) -> bool:
        """Whether the environment itself holds a package, and not PYTHONPATH or the system."""
        if self.site:
            return Path(package.location).resolve() == self.site.resolve()
        if package.installer not in ("pip", "uv"):
            return False
        if self._conda:
            metadata = Path(package.metadata_path, "METADATA").resolve()
            if str(metadata) in files_of_conda(self._conda):
                return False
            if self.in_place and not metadata.is_relative_to(self._conda):
                return False
        return package.location.endswith(("site-packages", "dist-packages"))

    def is_the_wheel_of(self, package: Distribution, pin: Pin) -> bool:
        same_file = file_name(pin.url) == file_name(package.source or "")
        return parse_version(package.version) == Version(pin.version) and (
            package.origin == "index" or same_file
        )

    def survives(self, package: Distribution, python: str) -> bool:
        """Whether a new venv can have this very build, with no index."""
        if package.name in self.damaged:
            return False
        if self.is_copied(package, python):
            return True
        # What lies outside is seen again, and what has no RECORD goes with the loose files.
        unlisted = not self.is_own(package) or package.metadata_path.endswith(".egg-info")
        return self.in_place and python == self.python and unlisted

    def is_copied(self, package: Distribution, python: str) -> bool:
        """Whether a package's files can be copied into a venv with this Python."""
        return self.is_own(package) and can_copy(package, self.python, python)


def is_special_build(package: Distribution) -> bool:
    """Whether an index would give other files for this name and version."""
    return package.origin != "index" or "+" in package.version


def is_local_build(package: Distribution) -> bool:
    """Whether it is someone's own build, and not a published wheel for another CUDA."""
    is_a_variant = re.search(r"\+(cu|cpu|rocm|xpu)", package.version)
    return is_special_build(package) and not (is_a_variant and package.origin in ("index", "url"))


def described(package: Distribution) -> str:
    kind = {"editable": " (editable)", "local": " (local build)", "url": " (from a URL)"}
    return package.version + kind.get(package.origin, "")
