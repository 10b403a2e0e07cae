"""The ELF reader: every table, symbol lookup with versions, and the loader model on top."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from doctor.binaries.elf import Elf, ElfError, needed_by
from doctor.binaries.hashes import gnu_hash
from doctor.binaries.ldcache import LoaderCache
from doctor.binaries.loader import Process
from doctor.binaries.search import SystemLoader
from fuzz.binary import as_file, with_odd_fields
from tests.support import native

MAX_SIZE = 1 << 15
mutate = with_odd_fields

_DEFINED = ("a", "b", "_Z1cv", "old")
_COMPACT = "-Wl,-z,noseparate-code,-z,norelro,-s,--build-id=none"
# No folders: an input must not depend on the libraries of this machine.
_PROCESS = Process(sys.executable, SystemLoader((), LoaderCache(), {"LIB": "lib"}), {}, os.devnull)


def seeds(folder: Path) -> Iterator[bytes]:
    native.use_cache(folder)
    base = native.library(folder / "libbase.so", versions={"V1": ["one"], "GLIBC_2.1": ["two"]})
    # It needs versions of its own name, so that one file is both sides of a lookup.
    twin = native.library(folder / "twin/liba.so", versions={"A": ["three"], "C": ["four"]})
    hidden = 'int impl(void) { return 0; } __asm__(".symver impl, old@B");'
    for style in ("gnu", "sysv"):
        flags = ["-nostdlib", f"{_COMPACT},--hash-style={style}"]
        for options in (
            {"defines": _DEFINED, "calls": ["_Z1dv"], "rpath": "$ORIGIN/x:$LIB"},
            {"calls": ["one", "two"], "needs": [base], "runpath": "/x"},
            {
                "versions": {"A": ["a"], "B": ["b"]},
                "source": hidden,
                "calls": ["one", "three", "four"],
                "needs": [base, twin],
            },
        ):
            yield native.library(folder / "liba.so", flags=flags, **options).read_bytes()


def exercise(data: bytes) -> None:
    with as_file(data) as path:
        try:
            elf = Elf(path)
        except ElfError:
            with suppress(ElfError):
                raise AssertionError(f"unmapped, it needs {needed_by(path)}") from None
            return
        assert needed_by(path) == elf.needed
        elf.section_span(".nv_fatbin")
        assert not elf.names_contain(b"one") or b"one" in data
        for name in map(str.encode, (*_DEFINED, "absent")):
            for version in (None, "A", "B"):
                with suppress(ElfError):
                    assert not elf.defines(name, gnu_hash(name), version) or name in data
        with suppress(ElfError):
            fewer = elf.imports(unversioned_cxx=False, leaving_out=[*elf.version_needs.values()])
            assert set(fewer) <= set(elf.imports())
        # A name with a slash would send the model to other files.
        if not any("/" in name or "$" in name for name in elf.needed):
            _load(path)


def _load(path: str) -> None:
    restore = _PROCESS.checkpoint()
    _PROCESS.open(path, globally=True, linked_together=[os.path.realpath(path)])
    restore()
    # The model takes it that a file stays as it is, and the next input has the same path.
    _PROCESS._files.clear()
    _PROCESS._providers.clear()
