"""Lock the stack that was asked for by name: a target, a release or a file."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.packages import public_version
from doctor.data.targets import NIGHTLY, TARGETS
from doctor.findings import Instructions
from doctor.repair.errors import RepairError
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.reading import file_name, read_lock
from doctor.repair.locks.release import lock_release
from doctor.repair.locks.resolver import Platform, Resolver
from doctor.repair.locks.uv import Unsolvable, Uv
from doctor.repair.stacks.compatibility import gpus_of, least_driver
from doctor.repair.stacks.machine import Machine
from doctor.repair.stacks.pythons import Python, Pythons
from doctor.repair.stacks.release import Build
from doctor.repair.stacks.table import MACHINE, build_of, find_release, pythons_of, shipped_lock
from doctor.repair.stacks.torch_index import torch_pages
from doctor.repair.stacks.vllm_index import Fetched, VllmIndex, Wheel, commit_of

_USUAL_GLIBC = (2, 35)


class Locked(NamedTuple):
    lock: Lock
    python: Python
    build: Build | None = None
    """None where its kernels can be read only once it is installed."""


class LockBuilder(NamedTuple):
    uv: Uv
    machine: Machine
    pythons: Pythons
    vllm_index: VllmIndex
    say: Callable[[str], object]
    again: tuple[str, ...]
    """The command that was run, less its stack, so that an offer is about the same subject."""
    installing: bool

    def resolver(self, python: str) -> Resolver:
        machine = self.machine
        return Resolver(
            self.uv, Platform(python, machine.architecture, machine.glibc or _USUAL_GLIBC)
        )

    def known_build(self, version: str) -> Build | None:
        release = find_release(version) if self.machine.architecture == MACHINE else None
        return build_of(release) if release else None

    def target(self, name: str) -> Locked:
        if name == NIGHTLY:
            return self._nightly()
        self.require_the_tables_machine(f"the lock of {name} is")
        lock = shipped_lock(name)
        python = next(self.pythons.among(lock.pythons, f"target {name}"))
        return Locked(lock, python, self.known_build(lock.versions["vllm"]))

    def newest(self, version: str) -> Locked:
        """A target's lock, where there is one for this release."""
        shipped = [name for name in TARGETS if shipped_lock(name).versions["vllm"] == version]
        return self.target(shipped[0]) if shipped else self.release(version)

    def release(self, version: str) -> Locked:
        if "+" in version:
            variant = version.partition("+")[2]
            wheels = [
                w for w in self.vllm_index.builds(public_version(version)) if w.variant == variant
            ]
            if not wheels:
                raise RepairError(
                    f"vLLM's index has no {variant} build of {public_version(version)}"
                )
            return self.variant(wheels[0])
        about = f"vLLM {version}"
        lock, python = self._first_that_resolves(
            pythons_of(version), about, lambda r: lock_release(r, f"vllm=={version}", about)
        )
        return Locked(lock, python, self._build_in(lock))

    def variant(self, wheel: Wheel) -> Locked:
        release = find_release(public_version(wheel.version))
        day = datetime.fromisoformat(release.date).replace(tzinfo=timezone.utc) if release else None
        return self._fetched(self.vllm_index.fetch(wheel), f"vLLM {wheel.version}", day)

    def file(self, path: str) -> Locked:
        lock = self._from_local_wheels(read_lock(path, self.uv))
        if lock.machine not in ("", self.machine.architecture):
            raise RepairError(
                f"{path} is for {lock.machine}, and this is {self.machine.architecture}"
            )
        python = next(self.pythons.among(lock.pythons or pythons_of(lock.versions["vllm"]), path))
        lock = lock.for_python(python.version, self.machine.architecture)
        names = [pin.name for pin in lock.pins]
        if twice := sorted({name for name in names if names.count(name) > 1}):
            if any(len({p.version for p in lock.pins if p.name == name}) > 1 for name in twice):
                raise RepairError(f"{path} pins more than one version of {', '.join(twice)}")
            lock = replace(lock, pins=tuple({pin.name: pin for pin in lock.pins}.values()))
        if "vllm" not in names:
            raise RepairError(f"{path} pins no vLLM for Python {python.version} on this machine")
        return Locked(self._hashed(lock, python), python, self._build_in(lock))

    def require_the_tables_machine(self, what_is: str) -> None:
        if self.machine.architecture != MACHINE:
            command = (*self.again, "--vllm", shipped_lock("cu130").versions["vllm"])
            raise RepairError(
                f"{what_is} for {MACHINE}, and this is {self.machine.architecture}",
                ways=[
                    Instructions("Name a release, and it is resolved for this machine", (command,))
                ],
            )

    def _nightly(self) -> Locked:
        fetched = self.vllm_index.nightly(13)
        about = f"target {NIGHTLY}: vLLM {fetched.wheel.version}, commit {commit_of(fetched.wheel)}"
        locked = self._fetched(fetched, about, None)
        assert locked.build
        driver = least_driver(locked.build, gpus_of(locked.build), flawless=True)
        note = f"Its kernels need driver {driver or 'of a CUDA newer than vllm-doctor knows'}"
        return locked._replace(lock=locked.lock.noting(note))

    def _fetched(self, fetched: Fetched, about: str, day: datetime | None) -> Locked:
        wheel, release = fetched.wheel, fetched.release
        pages = torch_pages(wheel.version, release.pins.get("torch"), self.uv.sources)
        wanted = f"vllm @ {wheel.url}#{fetched.hash.replace(':', '=')}"
        lock, python = self._first_that_resolves(
            release.pythons,
            f"vLLM {wheel.version}",
            lambda r: lock_release(r._replace(torch_pages=pages), wanted, about, day),
        )
        # The hash of the very file that was read.
        pins = (
            replace(pin, url=wheel.url, hashes=(fetched.hash,)) if pin.name == "vllm" else pin
            for pin in lock.pins
        )
        default_torch = self.machine.architecture == MACHINE and not pages
        build = build_of(release if default_torch else replace(release, pins={}))
        return Locked(replace(lock, pins=tuple(pins)), python, build)

    def _first_that_resolves(
        self, supported: tuple[str, ...], what: str, make: Callable[[Resolver], Lock]
    ) -> tuple[Lock, Python]:
        failures = []
        for python in self.pythons.among(supported, what):
            self.say(f"Resolving {what} for Python {python.version}")
            try:
                return make(self.resolver(python.version)), python
            except Unsolvable as failure:
                failures.append(failure)
                if not re.search("ABI|Python", " ".join(failure.details)):
                    break
        raise failures[0]

    def _build_in(self, lock: Lock) -> Build | None:
        """The table speaks only of the default index's wheels."""
        pins = {pin.name: pin for pin in lock.pins}
        release = find_release(pins["vllm"].version)
        if not release or pins["vllm"].url or self.machine.architecture != MACHINE:
            return None
        torch = {n: pins[n].version for n in release.pins if n in pins and not pins[n].url}
        return build_of(replace(release, pins=torch))

    def _from_local_wheels(self, lock: Lock) -> Lock:
        """A wheelhouse stands in for an address too."""
        folders = [link for link in self.uv.sources.find_links if os.path.isdir(link)]
        pins = (
            replace(pin, url="")
            if pin.url and any(Path(folder, file_name(pin.url)).is_file() for folder in folders)
            else pin
            for pin in lock.pins
        )
        return replace(lock, pins=tuple(pins))

    def _hashed(self, lock: Lock, python: Python) -> Lock:
        """As for the output of `pip freeze`."""
        bare = [pin.strict for pin in lock.pins if not pin.hashes]
        if not bare:
            return lock
        resolver = self.resolver(python.version)
        found = resolver.lock(resolver.exactly([*lock.options, *bare]), "")
        pins = sorted([*(p for p in lock.pins if p.hashes), *found.pins], key=lambda p: p.name)
        lock = replace(
            lock, pins=tuple(pins), download=found.download * (found.pins == tuple(pins))
        )
        return lock.noting(f"{len(bare)} of the pins had no hash, and got the index's")
