"""A lock, and its text: hashed requirements under a header of comments."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from urllib.parse import unquote, urlsplit

from msgspec import Struct
from msgspec.structs import replace
from packaging.markers import Marker

from doctor.snapshot.cuda import dotted

FORMAT = 1
NO_BINARY = "--no-binary"
TITLE = "# vllm-doctor lock, format "


class Pin(Struct, frozen=True):
    """One package of a lock, at an exact version."""

    name: str
    version: str
    hashes: tuple[str, ...] = ()
    """Each as `sha256:...`."""
    marker: str = ""
    url: str = ""
    """The address of a wheel that is on no index."""

    @property
    def requirement(self) -> str:
        return f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"

    @property
    def strict(self) -> str:
        """The requirement, with `===` for torch, since `==2.6.0` would also match 2.6.0+cpu."""
        has_builds = self.name.startswith("torch") and not self.url
        return f"{self.name}==={self.version}" if has_builds else self.requirement

    def applies_to(self, markers: dict[str, str]) -> bool:
        return not self.marker or Marker(self.marker).evaluate(markers)

    def line(self, *, strictly: bool = False) -> str:
        requirement = self.strict if strictly else self.requirement
        return f"{requirement} ; {self.marker}" if self.marker else requirement


class Lock(Struct, frozen=True):
    """Pinned packages, and the platform that they were resolved for.

    A lock that another tool wrote has only `pins`, and perhaps `options`.
    """

    pins: tuple[Pin, ...]
    about: str = ""
    pythons: tuple[str, ...] = ()
    machine: str = ""
    glibc: tuple[int, int] | None = None
    download: int = 0
    """The size of the wheels for one Python, in bytes."""
    notes: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    """Lines such as `--extra-index-url URL`."""

    @property
    def versions(self) -> dict[str, str]:
        return {pin.name: pin.version for pin in self.pins}

    @property
    def from_source(self) -> tuple[str, ...]:
        """The packages that are built from their source distribution."""
        return tuple(o.split()[1] for o in self.options if o.startswith(f"{NO_BINARY} "))

    def noting(self, *notes: str) -> Lock:
        """Return a copy with further notes."""
        return replace(self, notes=(*self.notes, *notes))

    def for_python(self, python: str, machine: str) -> Lock:
        """Keep the pins that apply to this Python and processor, and drop their markers."""
        environment = linux_markers(python, machine)
        applying = (pin for pin in self.pins if pin.applies_to(environment))
        pins = tuple(replace(pin, marker="") for pin in applying)
        return replace(self, pins=pins, pythons=(python,), machine=machine)


def linux_markers(python: str, machine: str) -> dict[str, str]:
    """Return the values of the environment markers for CPython on Linux."""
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


def file_name(url: str) -> str:
    """Return the last part of an address's path, decoded."""
    return unquote(urlsplit(url).path).rpartition("/")[2]


def merge_locks(by_python: Mapping[str, Lock]) -> Lock:
    """Make one lock for several Pythons, with markers on the pins that differ."""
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
    """Write a lock as a requirements file. With `strictly`, torch is pinned by `===`."""
    fields = [
        ("about", lock.about),
        ("python", " ".join(lock.pythons)),
        ("machine", lock.machine),
        ("glibc", dotted(lock.glibc) if lock.glibc else ""),
        ("download", str(lock.download or "")),
        *(("note", note) for note in lock.notes),
    ]
    # A backslash at the end of a comment would swallow the next line.
    comments = (f"# {key}: " + one_line(text).rstrip("\\ ") for key, text in fields if text)
    lines = [f"{TITLE}{FORMAT}", *comments, *lock.options]
    for pin in lock.pins:
        hashes = "".join(f" \\\n    --hash={digest}" for digest in pin.hashes)
        lines.append(pin.line(strictly=strictly) + hashes)
    return "\n".join(lines) + "\n"


def one_line(text: str) -> str:
    """Replace line breaks and other unprintable characters with spaces."""
    return "".join(c if c.isprintable() else " " for c in text)
