"""The ELF reader, with pyelftools as its oracle."""

import os
import sys
from contextlib import suppress

import psutil
import pytest
from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashTable, GNUHashTable
from hypothesis import example, given, settings
from hypothesis import strategies as st

from doctor.binaries.elf import Elf, ElfError, needed_by, section_span
from doctor.binaries.hashes import gnu_hash, sysv_hash
from doctor.collect.native.demangle import demangle
from tests.support.fake_venv import NEW_ABI_SYMBOL, OLD_ABI_SYMBOL
from tests.support.native import library

LIBC = next(
    m.path for m in psutil.Process().memory_maps() if "/libc." in m.path or "/libc-" in m.path
)


@given(st.binary(max_size=300))
@example(b"\xff" * 5000)
def test_hashes_equal_the_oracles(name):
    assert gnu_hash(name) == GNUHashTable.gnu_hash(name)
    assert sysv_hash(name) == ELFHashTable.elf_hash(name)


@pytest.fixture(params=["gnu", "sysv", "no-exports", "libc", "psutil"])
def sample(request, tmp_path):
    if request.param == "libc":
        return LIBC
    if request.param == "psutil":
        return psutil._psutil_linux.__file__
    base = library(tmp_path / "libbase.so", versions={"V1": ["one"], "V2": ["two"]})
    exports = [] if request.param == "no-exports" else [f"f{n}" for n in range(200)]
    style = "sysv" if request.param == "sysv" else "gnu"
    return str(
        library(
            tmp_path / "libtop.so",
            defines=exports,
            calls=["one", "two", OLD_ABI_SYMBOL],
            needs=[base],
            runpath="$ORIGIN:/opt/x",
            flags=[f"-Wl,--hash-style={style}"],
        )
    )


def test_reads_what_pyelftools_reads(sample):
    elf = Elf(sample)
    assert needed_by(sample) == elf.needed
    with open(sample, "rb") as file:
        oracle = ELFFile(file)
        tags = list(oracle.get_section_by_name(".dynamic").iter_tags())
        symbols = list(oracle.get_section_by_name(".dynsym").iter_symbols())
        table = oracle.get_section_by_name(".gnu.version_r")
        needs = {
            (need.name, entry.name)
            for need, entries in (table.iter_versions() if table else ())
            for entry in entries
        }
        rodata = oracle.get_section_by_name(".rodata")
    assert list(elf.needed) == [t.needed for t in tags if t.entry.d_tag == "DT_NEEDED"]
    assert elf.soname == next((t.soname for t in tags if t.entry.d_tag == "DT_SONAME"), None)
    assert elf.runpath == next((t.runpath for t in tags if t.entry.d_tag == "DT_RUNPATH"), None)
    assert {(n.library, n.version) for n in elf.version_needs.values()} == needs
    assert elf.section_span(".rodata") == (rodata and (rodata["sh_offset"], rodata["sh_size"]))
    assert section_span(elf.path, ".rodata") == elf.section_span(".rodata")
    undefined = [s for s in symbols if s["st_shndx"] == "SHN_UNDEF" and s.name]
    strong = [s.name for s in undefined if s["st_info"]["bind"] == "STB_GLOBAL"]
    assert strong
    assert [name.decode() for name, _, _ in elf.imports()] == strong

    def defined(name):
        key = name.encode()
        return any(elf.defines(key, gnu_hash(key), version) for version in (None, *elf.versions))

    exported = {s.name for s in symbols if s["st_shndx"] != "SHN_UNDEF" and s.name}
    assert all(map(defined, exported))
    assert not any(map(defined, {"no_such_symbol", *(s.name for s in undefined)} - exported))


def test_a_program_names_its_loader():
    with open(sys.executable, "rb") as file:
        (segment,) = ELFFile(file).iter_segments("PT_INTERP")
        assert Elf(sys.executable).interpreter == segment.get_interp_name()


@pytest.mark.parametrize(
    ("keep", "reason"), [(0, "truncated"), (40, "truncated"), (200, "truncated"), (5000, "of at")]
)
def test_truncation_is_named(tmp_path, keep, reason):
    path = library(tmp_path / "liba.so", defines=["a"])
    os.truncate(path, keep)
    with pytest.raises(ElfError, match=reason):
        Elf(str(path))


def test_a_named_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "liba.so")
    with pytest.raises(ElfError, match="not a regular file"):
        Elf(str(tmp_path / "liba.so"))


@settings(max_examples=400)
@given(
    st.sampled_from(["gnu", "sysv"]),
    st.lists(st.tuples(st.integers(0, 2400), st.binary(min_size=1, max_size=8)), max_size=6),
)
def test_corruption_raises_only_elf_error(tmp_path, style, edits):
    base = library(tmp_path / "libbase.so", versions={"V1": ["one"]})
    path = library(
        tmp_path / "liba.so",
        versions={"A": ["a"]},
        calls=["one"],
        needs=[base],
        flags=[f"-Wl,--hash-style={style},-z,noseparate-code,-z,norelro"],
    )
    assert Elf(str(path)).defines(b"a", gnu_hash(b"a"), "A")
    data = bytearray(path.read_bytes())
    for offset, patch in edits:
        data[offset : offset + len(patch)] = patch
    path.write_bytes(data)
    with suppress(ElfError):
        elf = Elf(str(path))
        assert all(isinstance(name, bytes) for name, _, _ in elf.imports())
        assert not elf.defines(b"absent", gnu_hash(b"absent"), "A")
        assert isinstance(elf.defines(b"a", gnu_hash(b"a"), "A"), bool)
        assert all(slot >= 0 for slot in elf.relocated_slots)


def test_demangling_tells_the_two_string_abis_apart():
    start = "c10::detail::torchCheckFail(char const*, char const*, unsigned int, "
    assert demangle(OLD_ABI_SYMBOL) == start + "std::string const&)"
    assert demangle(NEW_ABI_SYMBOL) == start + "std::__cxx11::string const&)"
    assert [demangle(name) for name in ("i", "_Z!!")] == ["i", "_Z!!"]
