"""Lock the stack that was asked for by name: a target, a release or a file."""

import os
import re
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.packages import public_version
from doctor.analysis.stacks.compatibility import least_driver, machine_with_its_gpus
from doctor.analysis.stacks.machine import Machine
from doctor.analysis.stacks.release import Build
from doctor.analysis.stacks.table import TABLE_ARCH, build_of, find_release, pythons_of
from doctor.data.targets import NIGHTLY, TARGETS
from doctor.remedies.instructions import Instructions
from doctor.repair.errors import RepairError
from doctor.repair.locks.lock import Lock, file_name
from doctor.repair.locks.reading import read_lock
from doctor.repair.locks.release import lock_release
from doctor.repair.locks.resolver import Platform, Resolver
from doctor.repair.locks.uv import Unsolvable, Uv
from doctor.repair.stacks.pythons import Python, Pythons
from doctor.repair.stacks.shipped import shipped_lock, shipped_names
from doctor.repair.stacks.torch_index import builds_for_vllm
from doctor.repair.stacks.vllm_index import FetchedWheel, IndexedWheel, VllmIndex

_USUAL_GLIBC = (2, 35)


class LockedStack(NamedTuple):
    """A lock, and the Python that it will be installed on."""

    lock: Lock
    python: Python
    build: Build | None = None
    """None where its kernels can be read only once it is installed."""


class LockBuilder(NamedTuple):
    """Makes locks for one machine. `StackSelector` decides whether they run on it."""

    uv: Uv
    machine: Machine
    pythons: Pythons
    vllm_index: VllmIndex
    say: Callable[[str], object]
    command: tuple[str, ...]
    """The command that was run, without the flags that name a stack."""
    installing: bool
    from_source: tuple[str, ...] = ()

    def rerun(self, summary: str, *flags: str) -> Instructions:
        """Suggest running the same command on the same environment, with these flags."""
        return Instructions(summary, ((*self.command, *flags),))

    def resolver(self, python: str) -> Resolver:
        glibc = self.machine.glibc or _USUAL_GLIBC
        platform = Platform(python, self.machine.architecture, glibc)
        return Resolver(self.uv, platform, from_source=self.from_source)

    def known_build(self, version: str) -> Build | None:
        """Return a release's build from the table, if the table is for this processor."""
        release = find_release(version) if self.machine.architecture == TABLE_ARCH else None
        return build_of(release) if release else None

    def target(self, name: str) -> LockedStack:
        if name == NIGHTLY:
            return self._nightly()
        self.require_x86_64(f"the lock of {name} is")
        return self._shipped(name, f"target {name}")

    def _shipped(self, name: str, what: str) -> LockedStack:
        lock = shipped_lock(name)
        python = next(self.pythons.among(lock.pythons, what))
        return LockedStack(lock, python, self.known_build(lock.versions["vllm"]))

    def shipped_or_release(self, version: str) -> LockedStack:
        """Lock a release, with a target's shipped lock if one has this version."""
        shipped = [name for name in TARGETS if shipped_lock(name).versions["vllm"] == version]
        is_ours = shipped and self._can_install(shipped[0])
        return self.target(shipped[0]) if is_ours else self.release(version)

    def release(self, version: str) -> LockedStack:
        """Resolve a release. One such as `0.25.0+cu129` comes from vLLM's own index."""
        public, plus, variant = version.partition("+")
        if plus:
            for wheel in self.vllm_index.builds(public):
                if wheel.variant == variant:
                    return self.variant(wheel)
            raise RepairError(f"vLLM's index has no {variant} build of {public}")
        about, name = f"vLLM {version}", f"vllm-{version}"
        if name in shipped_names() and self._can_install(name):
            return self._shipped(name, about)
        lock, python = self._first_that_resolves(
            pythons_of(version), about, lambda r: lock_release(r, f"vllm=={version}", about)
        )
        return LockedStack(lock, python, self._build_in(lock))

    def variant(self, wheel: IndexedWheel) -> LockedStack:
        """Resolve a release's build for another CUDA version."""
        release = find_release(public_version(wheel.version))
        day = datetime.fromisoformat(release.date).replace(tzinfo=timezone.utc) if release else None
        return self._fetched(self.vllm_index.fetch(wheel), f"vLLM {wheel.version}", day)

    def file(self, path: str) -> LockedStack:
        """Read a lock, narrow it to one Python, and add the hashes that it lacks."""
        lock, machine = (
            self._from_local_wheels(read_lock(path, self.uv, self.from_source)),
            self.machine.architecture,
        )
        if lock.machine not in ("", machine):
            raise RepairError(f"{path} is for {lock.machine}, and this is {machine}")
        python = next(self.pythons.among(lock.pythons or pythons_of(lock.versions["vllm"]), path))
        lock = lock.for_python(python.version, machine)
        pins = {pin.name: pin for pin in lock.pins}
        if twice := sorted({p.name for p in lock.pins if p.version != pins[p.name].version}):
            raise RepairError(f"{path} pins more than one version of {', '.join(twice)}")
        lock = replace(lock, pins=tuple(pins.values()))
        if "vllm" not in pins:
            raise RepairError(f"{path} pins no vLLM for Python {python.version} on this machine")
        return LockedStack(self._hashed(lock, python), python, self._build_in(lock))

    def require_x86_64(self, what_is: str) -> None:
        """Raise on any other processor. `what_is` starts the message."""
        if (machine := self.machine.architecture) != TABLE_ARCH:
            flags = ("--vllm", shipped_lock("cu130").versions["vllm"])
            step = self.rerun("Name a release, and it is resolved for this machine", *flags)
            raise RepairError(
                f"{what_is} for {TABLE_ARCH}, and this is {machine}", next_steps=[step]
            )

    def _can_install(self, shipped: str) -> bool:
        machine, needed = self.machine, shipped_lock(shipped).glibc
        too_old = machine.glibc and needed and machine.glibc < needed
        return machine.architecture == TABLE_ARCH and not too_old

    def _nightly(self) -> LockedStack:
        fetched = self.vllm_index.nightly(13)
        about = f"target {NIGHTLY}: vLLM {fetched.wheel.version}, commit {fetched.wheel.commit}"
        locked = self._fetched(fetched, about, None)
        assert locked.build
        driver = least_driver(locked.build, machine_with_its_gpus(locked.build), strict=True)
        note = f"Its kernels need driver {driver or 'of a CUDA newer than vllm-doctor knows'}"
        return locked._replace(lock=locked.lock.noting(note))

    def _fetched(self, fetched: FetchedWheel, about: str, day: datetime | None) -> LockedStack:
        wheel, release = fetched.wheel, fetched.release
        torch, machine = release.pins.get("torch"), self.machine.architecture
        builds = builds_for_vllm(wheel.version, torch, machine, self.uv.sources)
        wanted = f"vllm @ {wheel.url}#{fetched.hash.replace(':', '=')}"
        lock, python = self._first_that_resolves(
            release.pythons,
            f"vLLM {wheel.version}",
            lambda r: lock_release(r._replace(torch_builds=builds), wanted, about, day),
        )
        builds.require_all(lock.pins)
        # The hash of the very file that was read.
        pins = (
            replace(pin, url=wheel.url, hashes=(fetched.hash,)) if pin.name == "vllm" else pin
            for pin in lock.pins
        )
        default_torch = machine == TABLE_ARCH and not builds.variant
        build = build_of(release if default_torch else replace(release, pins={}))
        return LockedStack(replace(lock, pins=tuple(pins)), python, build)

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
        """Look a lock's build up in the table, which knows only the default index's wheels."""
        pins = {pin.name: pin for pin in lock.pins}
        release = find_release(pins["vllm"].version)
        if not release or pins["vllm"].url or self.machine.architecture != TABLE_ARCH:
            return None
        torch = {n: pins[n].version for n in release.pins if n in pins and not pins[n].url}
        return build_of(replace(release, pins=torch))

    def _from_local_wheels(self, lock: Lock) -> Lock:
        """Drop the address of each wheel that a `--find-links` folder has."""
        folders = [link for link in self.uv.sources.find_links if os.path.isdir(link)]
        pins = (
            replace(pin, url="")
            if pin.url and any(Path(folder, file_name(pin.url)).is_file() for folder in folders)
            else pin
            for pin in lock.pins
        )
        return replace(lock, pins=tuple(pins))

    def _hashed(self, lock: Lock, python: Python) -> Lock:
        """Add the index's hashes to pins that have none, as in the output of `pip freeze`."""
        bare = [pin.strict for pin in lock.pins if not pin.hashes]
        if not bare:
            return lock
        resolver = self.resolver(python.version)._replace(from_source=lock.from_source)
        found = resolver.lock(resolver.find_wheels([*lock.options, *bare]), "")
        pins = sorted([*(p for p in lock.pins if p.hashes), *found.pins], key=lambda p: p.name)
        download = found.download if found.pins == tuple(pins) else 0
        lock = replace(lock, pins=tuple(pins), download=download)
        return lock.noting(f"{len(bare)} of the pins had no hash, and got the index's")
