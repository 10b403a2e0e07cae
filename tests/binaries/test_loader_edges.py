"""Rarer turns of glibc's loader, each checked against the real one."""

import os
import struct
import subprocess

import pytest

from doctor.binaries.elf import Elf
from doctor.binaries.ldcache import LoaderCache
from doctor.binaries.loader import Process
from fuzz.readers.ldcache import new_cache
from tests.binaries.test_loader import LDCONFIG, SYSTEM, agree, compile_host
from tests.support.native import library

OWN_KIND = {62: 0x303, 183: 0xA03}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return compile_host(tmp_path_factory.mktemp("host") / "host")


@pytest.fixture
def good(tmp_path):
    return library(tmp_path / "good/libdep.so", defines=["wanted"])


@pytest.fixture
def top(tmp_path, good):
    return library(tmp_path / "top.so", calls=["wanted"], needs=[good], runpath=good.parent)


@pytest.fixture
def early(tmp_path):
    return library(tmp_path / "early/libdep.so", defines=["wanted"])


def patch(path, offset, layout, change):
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, offset, change(*struct.unpack_from(layout, data, offset)))
    path.write_bytes(data)


def segment_header(path, kind):
    data = path.read_bytes()
    return max(at for at in range(64, 64 + 56 * data[56], 56) if data[at : at + 4] == kind)


def reasons(host, top, early):
    return [error.reason for error in agree(host, top, LD_LIBRARY_PATH=early.parent).unreadable]


@pytest.mark.parametrize("flags", [["-no-pie"], ["-pie", "-fPIE"]])
def test_a_program_in_a_librarys_place_ends_the_search(host, top, early, flags):
    compile_host(early, *flags)
    assert reasons(host, top, early) == ["not a shared library"]


def test_a_library_for_another_system_ends_the_search(host, top, early):
    patch(early, 7, "B", lambda _: 9)
    assert reasons(host, top, early) == ["built for another operating system"]


def test_a_misaligned_segment_ends_the_search(host, top, early):
    library(early, defines=["wanted"], flags=["-Wl,-z,separate-code"])
    code = 64 + 56  # The second segment, which holds no table.
    patch(early, code + 8, "<Q", lambda offset: offset + 8)
    (reason,) = reasons(host, top, early)
    assert "not aligned to this machine's pages" in reason


def test_nodlopen_allows_only_a_load_at_start(host, top, early):
    library(early, defines=["wanted"], flags=["-Wl,-z,nodlopen"])
    assert reasons(host, top, early) == ["linked with -z nodlopen"]
    assert agree(host, top, LD_PRELOAD=early).loads


def test_the_dynamic_section_is_found_by_its_address(host, top, early):
    patch(early, segment_header(early, b"\2\0\0\0") + 8, "<Q", lambda _: 0)
    assert agree(host, top, LD_LIBRARY_PATH=early.parent).loads


def test_a_damaged_file_for_another_processor_is_passed_over(host, top, early):
    patch(early, 18, "<H", lambda _: 21)
    os.truncate(early, 100)
    assert agree(host, top, LD_LIBRARY_PATH=early.parent).loads


def test_a_link_to_itself_ends_only_its_own_list(host, top, good, early, tmp_path):
    (tmp_path / "loop").mkdir()
    (tmp_path / "loop/libdep.so").symlink_to("libdep.so")
    outcome = agree(host, top, LD_LIBRARY_PATH=f"{tmp_path / 'loop'}:{early.parent}")
    assert outcome.added[1].path == str(good)


def test_a_file_listed_as_a_folder_is_passed_over(host, top, good, early):
    outcome = agree(host, top, LD_LIBRARY_PATH=f"{good}:{early.parent}")
    assert outcome.added[1].path == str(early)


def test_origin_in_a_needed_name_means_each_requesters_folder(host, tmp_path):
    def pair(name):
        folder, flags = tmp_path / name, ["-Wl,-soname,$ORIGIN/libdep.so"]
        dep = library(folder / "libdep.so", defines=[name], soname=False, flags=flags)
        return library(folder / f"lib{name}.so", calls=[name], needs=[dep])

    assert agree(host, pair("b"), first=[pair("a")]).loads


def test_a_tab_does_not_separate_preloads(host, good, tmp_path):
    unlinked = library(tmp_path / "t.so", calls=["wanted"])
    assert not agree(host, unlinked, LD_PRELOAD=f"/none.so\t{good}").loads


def with_cache(host, path, *listed):
    system = SYSTEM._replace(cache=LoaderCache(new_cache(listed)))
    return Process(host, system, {}, "/").open(str(path))


def test_the_cache_gives_one_answer_of_this_machines_kind(host, good, tmp_path):
    top, kind = library(tmp_path / "t.so", needs=[good]), OWN_KIND[Elf(host).machine]
    there = (kind, str(good), 0)
    assert with_cache(host, top, (0x003, "/gone/libdep.so", 0), there).loads
    assert not with_cache(host, top, (kind, "/gone/libdep.so", 0), there).loads


def test_a_cache_with_only_the_old_table(tmp_path, good):
    (tmp_path / "conf").write_text(f"{good.parent}\n")
    build = [LDCONFIG, "-X", "-i", "-c", "old", "-C", tmp_path / "cache", "-f", tmp_path / "conf"]
    subprocess.run(build, check=True, capture_output=True)
    assert LoaderCache((tmp_path / "cache").read_bytes()).paths("libdep.so") == [str(good)]


@pytest.mark.parametrize(("offset", "value"), [(20, 9), (28, 3)], ids=["count", "big-endian"])
def test_a_cache_that_the_loader_rejects_lists_nothing(offset, value):
    data = bytearray(new_cache([(0x303, "/lib/liba.so.1", 0)]))
    assert LoaderCache(bytes(data)).paths("liba.so.1")
    data[offset] = value
    assert LoaderCache(bytes(data)).paths("liba.so.1") == []
