"""The parts of an ELF file that the dynamic loader reads.

The file is mapped and only its dynamic tables are touched, so its size does not matter.
Layouts: glibc 2.36, `elf/elf.h`. Symbol matching: `check_match` in `elf/dl-lookup.c`.
"""

import errno
import mmap
import os
import stat
import struct
import sys
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import takewhile
from operator import itemgetter
from typing import cast

from msgspec import Struct

from doctor.binaries.hashes import sysv_hash
from doctor.binaries.unmapped import Unmapped

_HEADER = struct.Struct("<4sBBBB8xHH12xQQ6xHHHHH")
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_SECTION = struct.Struct("<I20xQQ24x")
_DYNAMIC_ENTRY = struct.Struct("<qQ")
_SYMBOL = struct.Struct("<IBBHQ8x")
_SYMBOL_KIND = struct.Struct("<4xBxH")
_VERSION_DEFINITION = struct.Struct("<2xHH6xII")
_VERSION_NEED = struct.Struct("<2xHIII")
_VERSION_NEED_ENTRY = struct.Struct("<4xHHII")
_U16, _U32, _U64 = struct.Struct("<H"), struct.Struct("<I"), struct.Struct("<Q")

_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_DT_NEEDED, _DT_PLTRELSZ, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_RELASZ = (
    1, 2, 4, 5, 6, 7, 8,
)  # fmt: skip
_DT_STRSZ, _DT_SONAME, _DT_RPATH, _DT_JMPREL, _DT_RUNPATH = 10, 14, 15, 23, 29
_DT_GNU_HASH, _DT_VERSYM, _DT_FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFB
_DT_VERDEF, _DT_VERNEED = 0x6FFFFFFC, 0x6FFFFFFE
_DF_1_NOOPEN, _DF_1_NODEFLIB, _DF_1_PIE = 0x40, 0x800, 0x8000000
_ET_DYN = 3
# EI_VERSION, with the EI_OSABI of System V or GNU.
_LOADABLE_ABIS = ((1, 0), (1, 3))
_STB_LOCAL = 0
# st_info is STB_GLOBAL with any type, and st_shndx is SHN_UNDEF.
_UNDEFINED_GLOBALS = {(0x10 | kind, 0) for kind in range(16)}
_Z = ord("Z")  # Mangled names start with _Z.
_STV_INTERNAL_OR_HIDDEN = (1, 2)
_VER_FLG_BASE, _VER_FLG_WEAK = 1, 2
_VERSION_HIDDEN, _VERSION_INDEX = 0x8000, 0x7FFF
_RELOCATION_SIZE = 24
_ENCODING = sys.getfilesystemencoding()
_MAX_DYNAMIC_SIZE = 1 << 20
# Names may overlap, so a small file could otherwise unfold to gigabytes.
_MAX_NAME_BYTES = 64 << 20

_OUT_OF_BOUNDS = (struct.error, IndexError, KeyError, ValueError, OverflowError, ZeroDivisionError)


class ElfError(Exception):
    """The file is truncated or corrupt, or no ELF file at all."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path = path
        self.reason = reason


class ForeignElf(ElfError):
    """A sound file for another kind of machine, which the loader passes over."""


class VersionNeed(Struct, frozen=True):
    """A symbol version that an object requires of one of its libraries."""

    library: str
    version: str
    weak: bool


Import = tuple[bytes, VersionNeed | None, int]
"""A symbol that another object must define: its name, its version and its slot in the table."""


class Elf:
    """A 64-bit little-endian ELF file. Raises `OSError` if it cannot be opened."""

    def __init__(self, path: str, machine: int | None = None) -> None:
        """A file for another `machine` is foreign, however damaged the rest of it is."""
        self.path = path
        self._name_budget = _MAX_NAME_BYTES
        # O_NONBLOCK: a named pipe in a library's place must not hang us.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise ElfError(path, "not a regular file")
            if status.st_size < _HEADER.size:
                raise ElfError(path, f"truncated: only {status.st_size} bytes")
            self.identity = (status.st_dev, status.st_ino)
            self._data = self._contents(descriptor, status.st_size)
            self._read_dynamic_section(*self._read_segments(machine))
        except _OUT_OF_BOUNDS:
            raise self._corrupt("dynamic section") from None
        finally:
            os.close(descriptor)

    def _contents(self, descriptor: int, size: int) -> mmap.mmap:
        try:
            return mmap.mmap(descriptor, 0, prot=mmap.PROT_READ)
        except OSError as error:
            limit = " (see ulimit -v)" if error.errno == errno.ENOMEM else ""
            # Never EINVAL or the like, which a caller would take for absence.
            raise OSError(errno.EIO, f"{error.strerror}{limit}", self.path) from None

    def release_pages(self) -> None:
        """Give the pages that were read back to the page cache. They return if they are needed."""
        self._data.madvise(mmap.MADV_DONTNEED)

    def _corrupt(self, part: str) -> ElfError:
        return ElfError(self.path, f"corrupt {part}")

    def _read_segments(self, wanted: int | None) -> tuple[int, int]:
        """Return the dynamic section's offset and size; both are 0 in a static program."""
        data = self._data
        header = _HEADER.unpack(data[: _HEADER.size])
        magic, bits, order, version, abi, self._type, machine, table, _, size, count, *_ = header
        if magic != b"\x7fELF":
            raise ElfError(self.path, "not an ELF file")
        if (bits, order) != (2, 1):
            raise ForeignElf(self.path, "not a 64-bit little-endian file")
        if wanted not in (None, machine):
            raise ForeignElf(self.path, "built for another processor")
        self._abi = (version, abi)
        if size != _SEGMENT.size or not count:
            raise self._corrupt("header")
        self.machine: int = machine
        self.interpreter: str | None = None
        self._segments: list[tuple[int, int, int]] = []
        self._require_length(table + size * count)
        dynamic = (0, 0)
        for kind, offset, address, length in _SEGMENT.iter_unpack(
            data[table : table + size * count]
        ):
            if kind == _PT_LOAD:
                self._segments.append((address, length, offset))
            elif kind == _PT_DYNAMIC:
                dynamic = (address, length)
            elif kind == _PT_INTERP:
                name = data[offset : offset + min(length, 4096)]
                self.interpreter = os.fsdecode(name.partition(b"\0")[0])
        self._require_length(max(offset + length for _, length, offset in self._segments))
        # The loader goes by its address, and never looks at its offset.
        return (self._offset(dynamic[0]), dynamic[1]) if dynamic[1] else (0, 0)

    def _require_length(self, length: int) -> None:
        if length > len(self._data):
            raise ElfError(self.path, f"truncated: {len(self._data)} of at least {length} bytes")

    def _read_dynamic_section(self, offset: int, size: int) -> None:
        whole = min(size, _MAX_DYNAMIC_SIZE) // _DYNAMIC_ENTRY.size * _DYNAMIC_ENTRY.size
        section = self._data[offset : offset + whole]
        entries = list(takewhile(itemgetter(0), _DYNAMIC_ENTRY.iter_unpack(section)))
        self._tags: dict[int, int] = dict(entries)
        self.is_dynamic = bool(size)
        self._strings = self._table(_DT_STRTAB) if size else 0
        self._strings_end = min(self._strings + self._tags.get(_DT_STRSZ, 0), len(self._data))
        self._symbols = self._table(_DT_SYMTAB) if size else 0
        self._symbol_versions = self._table(_DT_VERSYM) if _DT_VERSYM in self._tags else None
        self.needed = tuple(self._text(name) for tag, name in entries if tag == _DT_NEEDED)
        self.soname = self._tag_text(_DT_SONAME)
        self.runpath = self._tag_text(_DT_RUNPATH)
        # RUNPATH cancels an object's own RPATH (`elf/get-dynamic-info.h`).
        self.rpath = self._tag_text(_DT_RPATH) if self.runpath is None else None
        self.skips_default_folders = bool(self._tags.get(_DT_FLAGS_1, 0) & _DF_1_NODEFLIB)

    def refusal(self, *, by_dlopen: bool) -> str | None:
        """Why the loader would stop at this file, though it is sound.

        Source: `open_verify` and `_dl_map_object_from_fd` in `elf/dl-load.c`.
        """
        flags = self._tags.get(_DT_FLAGS_1, 0)
        if self._abi not in _LOADABLE_ABIS:
            return "built for another operating system"
        if not self.is_dynamic or self._type != _ET_DYN or flags & _DF_1_PIE:
            return "not a shared library"
        if any((address - offset) % mmap.PAGESIZE for address, _, offset in self._segments):
            return f"its segments are not aligned to this machine's pages of {mmap.PAGESIZE} bytes"
        return "linked with -z nodlopen" if by_dlopen and flags & _DF_1_NOOPEN else None

    def _table(self, tag: int) -> int:
        return self._offset(self._tags[tag])

    def _offset(self, address: int) -> int:
        for start, length, offset in self._segments:
            if start <= address < start + length:
                return address - start + offset
        raise ValueError("address outside every segment")

    def _bytes(self, offset: int) -> bytes:
        start = self._strings + offset
        end = self._data.find(b"\0", start, self._strings_end)
        if not 0 <= end - start <= self._name_budget:
            raise ValueError("string outside its table, or too many")
        self._name_budget -= end - start
        return self._data[start:end]

    def _text(self, offset: int) -> str:
        return self._bytes(offset).decode(_ENCODING, "surrogateescape")

    def _tag_text(self, tag: int) -> str | None:
        return self._text(self._tags[tag]) if tag in self._tags else None

    def _chain(self, position: int, record: struct.Struct) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Walk records whose last field is the distance to the next."""
        for _ in range(_VERSION_INDEX):
            fields = record.unpack_from(self._data, position)
            yield position, fields
            if not fields[-1]:
                return
            position += fields[-1]
        raise ValueError("endless chain")

    @cached_property
    def _definitions(self) -> dict[int, tuple[str, bool]]:
        """Version index to its name, and whether it only names the file."""
        if _DT_VERDEF not in self._tags:
            return {}
        try:
            return {
                index: (
                    self._text(_U32.unpack_from(self._data, position + name)[0]),
                    bool(flags & _VER_FLG_BASE),
                )
                for position, (flags, index, name, _) in self._chain(
                    self._table(_DT_VERDEF), _VERSION_DEFINITION
                )
            }
        except _OUT_OF_BOUNDS:
            raise self._corrupt("version definitions") from None

    @cached_property
    def versions(self) -> frozenset[str]:
        return frozenset(name for name, _ in self._definitions.values())

    @cached_property
    def version_needs(self) -> dict[int, VersionNeed]:
        needs: dict[int, VersionNeed] = {}
        if _DT_VERNEED not in self._tags:
            return needs
        try:
            # Each has an index of its own, which bounds all the chains together.
            left = _VERSION_INDEX
            for position, (_, file, first, _) in self._chain(
                self._table(_DT_VERNEED), _VERSION_NEED
            ):
                library = self._text(file)
                for _, (flags, index, name, _) in self._chain(
                    position + first, _VERSION_NEED_ENTRY
                ):
                    if (left := left - 1) < 0:
                        raise ValueError("endless chain")
                    weak = bool(flags & _VER_FLG_WEAK)
                    needs[index & _VERSION_INDEX] = VersionNeed(library, self._text(name), weak)
        except _OUT_OF_BOUNDS:
            raise self._corrupt("version needs") from None
        return needs

    @cached_property
    def _gnu_table(self) -> tuple[int, int, int, int, int, int, int] | None:
        if _DT_GNU_HASH not in self._tags:
            return None
        start = self._table(_DT_GNU_HASH)
        bucket_count, first_hashed, words, shift = struct.unpack_from("<4I", self._data, start)
        bloom = start + 16
        buckets = bloom + 8 * words
        chains = buckets + 4 * bucket_count - 4 * first_hashed
        return bloom, words - 1, shift, buckets, bucket_count, chains, first_hashed

    @cached_property
    def relocated_slots(self) -> frozenset[int]:
        """The symbols that relocations refer to. The loader looks up no others."""
        slots: set[int] = set()
        try:
            for table, size in ((_DT_RELA, _DT_RELASZ), (_DT_JMPREL, _DT_PLTRELSZ)):
                if length := self._tags.get(size, 0) // _RELOCATION_SIZE * _RELOCATION_SIZE:
                    start = self._table(table)
                    self._require_length(start + length)
                    slots.update(memoryview(self._data)[start : start + length].cast("I")[3::6])
        except _OUT_OF_BOUNDS:
            raise self._corrupt("relocations") from None
        return frozenset(slots)

    def _import_limit(self) -> int:
        """A bound on the slots of undefined symbols, which linkers put ahead of hashed ones."""
        if self._gnu_table and (first_hashed := self._gnu_table[-1]) > 1:
            return first_hashed
        # GNU ld writes 1 there when nothing is exported, whatever is imported.
        return max(self.relocated_slots, default=0) + 1

    def imports(
        self, *, unversioned_cxx: bool = True, leaving_out: Collection[VersionNeed] = ()
    ) -> list[Import]:
        """The undefined symbols that are not weak."""
        self._name_budget = _MAX_NAME_BYTES
        try:
            count = self._import_limit()
            self._require_length(self._symbols + count * _SYMBOL.size)
            data, strings, needs = self._data, self._strings, self.version_needs
            table = memoryview(data)[self._symbols : self._symbols + count * _SYMBOL.size]
            versions = (
                struct.unpack_from(f"<{count}H", data, self._symbol_versions)
                if self._symbol_versions
                else (0,) * count
            )
            left_out = {index for index, need in needs.items() if need in leaving_out}
            names, second_letters = table.cast("I")[::6], strings + 1
            slots = [
                slot
                for slot, version in enumerate(versions)
                if version not in left_out
                and (unversioned_cxx or version > 1 or data[second_letters + names[slot]] != _Z)
            ]
            return [
                (self._bytes(names[slot]), needs.get(versions[slot] & _VERSION_INDEX), slot)
                for slot in slots
                if _SYMBOL_KIND.unpack_from(table, slot * _SYMBOL.size) in _UNDEFINED_GLOBALS
            ]
        except _OUT_OF_BOUNDS:
            raise self._corrupt("symbol table") from None

    def defines(self, name: bytes, name_hash: int, version: str | None = None) -> bool:
        """Whether the loader would bind a reference here. `name_hash` is `gnu_hash(name)`."""
        try:
            if (table := self._gnu_table) is None:
                return any(self._binds(slot, name, version) for slot in self._sysv_chain(name))
            data = self._data
            bloom, mask, shift, buckets, bucket_count, chains, _ = table
            (word,) = _U64.unpack_from(data, bloom + 8 * (name_hash >> 6 & mask))
            if not word >> (name_hash & 63) & word >> (name_hash >> shift & 63) & 1:
                return False
            (slot,) = _U32.unpack_from(data, buckets + 4 * (name_hash % bucket_count))
            # A real chain has a handful of entries; the bound stops a walk through zeroed pages.
            for candidate in range(slot, slot + 0x10000) if slot else ():
                (entry,) = _U32.unpack_from(data, chains + 4 * candidate)
                if entry | 1 == name_hash | 1 and self._binds(candidate, name, version):
                    return True
                if entry & 1:
                    return False
            if slot:
                raise ValueError("endless chain")
        except _OUT_OF_BOUNDS:
            raise self._corrupt("hash table") from None
        return False

    def _sysv_chain(self, name: bytes) -> Iterator[int]:
        if _DT_HASH not in self._tags:
            return
        start = self._table(_DT_HASH)
        (bucket_count,) = _U32.unpack_from(self._data, start)
        (slot,) = _U32.unpack_from(self._data, start + 8 + 4 * (sysv_hash(name) % bucket_count))
        seen = set()
        while slot:
            if slot in seen:
                raise ValueError("endless chain")
            seen.add(slot)
            yield slot
            (slot,) = _U32.unpack_from(self._data, start + 8 + 4 * (bucket_count + slot))

    def _binds(self, slot: int, name: bytes, version: str | None) -> bool:
        data = self._data
        offset, info, other, section, _ = _SYMBOL.unpack_from(
            data, self._symbols + slot * _SYMBOL.size
        )
        if not section or info >> 4 == _STB_LOCAL or other & 3 in _STV_INTERNAL_OR_HIDDEN:
            return False
        start = self._strings + offset
        if data[start : start + len(name) + 1] != name + b"\0":
            return False
        if self._symbol_versions is None:
            return True
        (entry,) = _U16.unpack_from(data, self._symbol_versions + 2 * slot)
        index, hidden = entry & _VERSION_INDEX, entry & _VERSION_HIDDEN
        if version is None:
            # An unversioned reference takes the oldest version or the default one.
            return index < 3 or not hidden
        defined, is_base = self._definitions.get(index, ("", True))
        return not hidden if is_base else defined == version

    def names_contain(self, text: bytes) -> bool:
        """Whether `text` is part of any dynamic symbol's name."""
        return self._data.find(text, self._strings, self._strings_end) >= 0

    def section_span(self, name: str) -> tuple[int, int] | None:
        """The offset and size of a named section."""
        try:
            *_, table, _, _, size, count, names_index = _HEADER.unpack(self._data[: _HEADER.size])
            headers = self._data[table : table + size * count]
            sections = [_SECTION.unpack_from(headers, size * n) for n in range(count)]
            names = sections[names_index][1]
        except _OUT_OF_BOUNDS:
            return None
        wanted = name.encode() + b"\0"
        for start, offset, length in sections:
            if self._data[names + start : names + start + len(wanted)] == wanted:
                return offset, length
        return None


class _Headers(Elf):
    """Unmapped: a first touch of a mapping reads up to megabytes around it from a cold disk."""

    def _contents(self, descriptor: int, size: int) -> mmap.mmap:
        return cast(mmap.mmap, Unmapped(descriptor, size))


def section_span(path: str, name: str) -> tuple[int, int] | None:
    """`Elf(path).section_span(name)`, for a file of which nothing more is asked."""
    return _Headers(path).section_span(name)


def needed_by(path: str) -> tuple[str, ...]:
    """`Elf(path).needed`, for the many files of which nothing more is asked."""
    return _Headers(path).needed
