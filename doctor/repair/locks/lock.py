"""A lock, and its text: hashed requirements under a header of comments."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from doctor.snapshot.cuda import dotted

FORMAT = 1
TITLE = "# vllm-doctor lock, format "


class Pin(Struct, frozen=True):
    name: str
    version: str
    hashes: tuple[str, ...] = ()
    """Each as `sha256:...`."""
    marker: str = ""
    url: str = ""
    """Of a wheel that is on no index."""

    @property
    def requirement(self) -> str:
        return f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"

    @property
    def strict(self) -> str:
        """`torch==2.6.0` would take a 2.6.0+cpu from any folder or index that has one."""
        has_builds = self.name.startswith("torch") and not self.url
        return f"{self.name}==={self.version}" if has_builds else self.requirement

    def line(self, *, strictly: bool = False) -> str:
        requirement = self.strict if strictly else self.requirement
        return requirement + f" ; {self.marker}" * bool(self.marker)


class Lock(Struct, frozen=True):
    """A lock that another tool wrote has only `pins`, and perhaps `options`."""

    pins: tuple[Pin, ...]
    about: str = ""
    pythons: tuple[str, ...] = ()
    machine: str = ""
    glibc: tuple[int, int] | None = None
    download: int = 0
    """Bytes, for one Python."""
    notes: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    """Lines such as `--extra-index-url URL`."""

    @property
    def versions(self) -> dict[str, str]:
        return {pin.name: pin.version for pin in self.pins}

    def noting(self, *notes: str) -> Lock:
        return replace(self, notes=(*self.notes, *notes))

    def for_python(self, python: str, machine: str) -> Lock:
        """The pins that Linux installs there, without their markers."""
        from packaging.markers import Marker

        environment = linux_markers(python, machine)
        markers = {pin.marker for pin in self.pins if pin.marker}
        holding = {"", *(marker for marker in markers if Marker(marker).evaluate(environment))}
        pins = tuple(replace(pin, marker="") for pin in self.pins if pin.marker in holding)
        return replace(self, pins=pins, pythons=(python,), machine=machine)


def linux_markers(python: str, machine: str) -> dict[str, str]:
    return {
        "implementation_name": "cpython",
        "os_name": "posix",
        "platform_machine": machine,
        "platform_python_implementation": "CPython",
        "platform_system": "Linux",
        "python_full_version": f"{python}.0",
        "python_version": python,
        "sys_platform": "linux",
    }


def merged(by_python: Mapping[str, Lock]) -> Lock:
    """One lock for several Pythons, with markers on the pins that differ."""
    found: dict[tuple[str, str], dict[str, Pin]] = {}
    for python, lock in by_python.items():
        for pin in lock.pins:
            found.setdefault((pin.name, pin.version), {})[python] = pin
    pins = [
        Pin(
            name,
            version,
            tuple(sorted({digest for pin in copies.values() for digest in pin.hashes})),
            "" if len(copies) == len(by_python) else _any_of(copies),
        )
        for (name, version), copies in sorted(found.items())
    ]
    locks = list(by_python.values())
    return replace(
        locks[0],
        pins=tuple(pins),
        pythons=tuple(by_python),
        glibc=max(lock.glibc or (2, 5) for lock in locks),
        download=max(lock.download for lock in locks),
        notes=tuple(dict.fromkeys(note for lock in locks for note in lock.notes)),
    )


def _any_of(pythons: Iterable[str]) -> str:
    return " or ".join(f'python_version == "{python}"' for python in pythons)


def as_requirements(lock: Lock, *, strictly: bool = False) -> str:
    fields = [
        ("about", lock.about),
        ("python", " ".join(lock.pythons)),
        ("machine", lock.machine),
        ("glibc", dotted(lock.glibc) if lock.glibc else ""),
        ("download", str(lock.download or "")),
        *(("note", note) for note in lock.notes),
    ]
    lines = [f"{TITLE}{FORMAT}", *(f"# {key}: {_comment(text)}" for key, text in fields if text)]
    lines += lock.options
    for pin in lock.pins:
        lines.append(
            " \\\n    ".join([pin.line(strictly=strictly), *(f"--hash={h}" for h in pin.hashes)])
        )
    return "\n".join(lines) + "\n"


def _comment(text: str) -> str:
    """A line break would end it, and a last backslash would swallow the next line."""
    return "".join(c if c.isprintable() else " " for c in text).rstrip("\\ ")
