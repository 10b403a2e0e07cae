"""The loader model against the real loader: one case for each rule, and random layouts."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from doctor.binaries.elf import Elf
from doctor.binaries.ldcache import LoaderCache
from doctor.binaries.loader import Process
from doctor.collect.machine.system_loader import built_in_folders, read_system_loader
from tests.support.native import library

LOADER = Elf(sys.executable).interpreter
SYSTEM = read_system_loader(LOADER)
LDCONFIG = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin")

HOST = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
int main(int count, char **paths) {
    void *last = 0;
    for (int n = 1; n < count; n++)
        last = dlopen(paths[n] + 1, RTLD_NOW | (paths[n][0] == 'G' ? RTLD_GLOBAL : 0));
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) if (strchr(line, '/')) fputs(strchr(line, '/'), stdout);
    return !last;
}
"""


def compile_host(path, *flags):
    subprocess.run(
        ["cc", "-x", "c", "-", "-o", path, "-ldl", *flags], input=HOST.encode(), check=True
    )
    return str(path)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return compile_host(tmp_path_factory.mktemp("host") / "host")


def agree(host, top, *, first=(), first_globally=(), cwd="/", **env):
    """Load `top` both ways. Verdicts, and the files that end up loaded, must be equal."""
    env = {name: str(value) for name, value in env.items()}
    steps = [("G", p) for p in first_globally] + [("L", p) for p in (*first, top)]
    real = subprocess.run(
        [host, *(f"{mode}{path}" for mode, path in steps)],
        env=env, cwd=cwd, capture_output=True, text=True,
    )  # fmt: skip
    process = Process(host, SYSTEM, env, str(cwd))
    outcome = [process.open(str(path), globally=mode == "G") for mode, path in steps][-1]
    assert outcome.loads == (real.returncode == 0), real.stderr
    if real.returncode in (0, 1):
        mapped = set(real.stdout.splitlines()) - {"/etc/ld.so.cache"}
        assert {os.path.realpath(o.path) for o in process.objects} == mapped
    return outcome


@pytest.fixture
def good(tmp_path):
    return library(tmp_path / "good/libdep.so", defines=["wanted"])


@pytest.fixture
def stale(tmp_path):
    return library(tmp_path / "stale/libdep.so", defines=["other"])


@pytest.fixture
def top(tmp_path, good):
    def build(**options):
        return library(tmp_path / "top.so", **{"calls": ["wanted"], "needs": [good], **options})

    return build


def test_every_missing_library_is_listed(host, top, good, tmp_path):
    outcome = agree(host, top(needs=[good, library(tmp_path / "x/libmore.so")]))
    assert [name for _, name in outcome.missing_libraries] == ["libdep.so", "libmore.so"]


def test_every_missing_symbol_is_listed(host, top, good):
    outcome = agree(host, top(calls=["wanted", "a", "b"], rpath=good.parent))
    assert sorted(name for _, (name, _, _) in outcome.missing_symbols) == [b"a", b"b"]


def test_rpath_beats_ld_library_path(host, top, good, stale):
    assert agree(host, top(rpath=good.parent), LD_LIBRARY_PATH=stale.parent).loads


def test_ld_library_path_beats_runpath(host, top, good, stale):
    assert agree(host, top(runpath=good.parent)).loads
    assert not agree(host, top(runpath=good.parent), LD_LIBRARY_PATH=stale.parent).loads


@pytest.mark.parametrize("origin", ["$ORIGIN/good", "${ORIGIN}/good/", "/none:$ORIGIN/./good"])
def test_origin(host, top, origin):
    assert agree(host, top(runpath=origin)).loads


def test_origin_is_the_folder_of_the_link_not_of_its_target(host, top, tmp_path):
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/top.so").symlink_to(top(runpath="$ORIGIN/good"))
    assert not agree(host, tmp_path / "linked/top.so").loads


@pytest.mark.parametrize("token", ["LIB", "PLATFORM"])
def test_the_other_tokens(host, top, tmp_path, token):
    library(tmp_path / "t" / SYSTEM.tokens[token] / "libdep.so", defines=["wanted"])
    assert agree(host, top(runpath=f"$ORIGIN/t/${token}")).loads


@pytest.mark.parametrize(
    ("parent", "child", "loads"),
    [("rpath", {}, True), ("runpath", {}, False), ("rpath", {"runpath": "/none"}, False)],
)
def test_only_rpath_is_inherited_and_runpath_cancels_it(host, good, tmp_path, parent, child, loads):
    middle = library(tmp_path / "m/libmid.so", calls=["wanted"], needs=[good], **child)
    root = library(tmp_path / "root.so", needs=[middle], **{parent: "$ORIGIN/m:$ORIGIN/good"})
    assert agree(host, root).loads is loads


@pytest.mark.parametrize(("tags", "loads"), [("disable", True), ("enable", False)])
def test_the_programs_rpath_applies_as_in_conda(top, tmp_path, tags, loads):
    program = compile_host(tmp_path / "python", f"-Wl,--{tags}-new-dtags,-rpath,$ORIGIN/good")
    assert agree(program, top()).loads is loads


def test_a_loaded_soname_beats_every_search(host, top, good, stale):
    assert agree(host, top(), first=[good]).loads
    assert not agree(host, top(rpath=good.parent), first=[stale]).loads


def test_a_library_without_a_soname_is_not_matched_by_its_file_name(host, top, tmp_path):
    nameless = library(tmp_path / "n/libdep.so", defines=["wanted"], soname=False)
    assert not agree(host, top(), first=[nameless]).loads


def test_only_a_global_load_lends_its_symbols(host, top, good):
    assert agree(host, top(needs=[]), first_globally=[good]).loads
    assert not agree(host, top(needs=[]), first=[good]).loads


def test_a_failed_load_leaves_nothing_behind(host, top, good, tmp_path):
    broken = library(tmp_path / "broken.so", calls=["absent"], needs=[good], rpath=good.parent)
    assert not agree(host, top(), first=[broken]).loads


def test_ld_preload(host, top, good, stale):
    assert not agree(host, top(rpath=good.parent), LD_PRELOAD=stale).loads
    assert agree(host, top(needs=[]), LD_PRELOAD=f"/none.so {good}").loads
    assert agree(host, top(needs=[]), LD_PRELOAD="libdep.so", LD_LIBRARY_PATH=good.parent).loads


@pytest.mark.parametrize(("value", "loads"), [(":/none", True), (".", True), ("", False)])
def test_an_empty_entry_is_the_working_directory(host, top, good, value, loads):
    assert agree(host, top(), cwd=good.parent, LD_LIBRARY_PATH=value).loads is loads


def test_semicolons_separate_too(host, top, good):
    assert agree(host, top(), LD_LIBRARY_PATH=f"/none;{good.parent}").loads


def test_a_weak_reference_may_stay_unresolved(host, tmp_path):
    code = "__attribute__((weak)) int maybe(void); int use(void) { return maybe(); }"
    assert agree(host, library(tmp_path / "weak.so", source=code)).loads


def test_an_undefined_symbol_that_no_relocation_uses_is_harmless(host, tmp_path):
    assert agree(host, library(tmp_path / "u.so", defines=["f"], flags=["-Wl,-u,unused"])).loads


@pytest.mark.parametrize(
    ("source", "loads"),
    [
        ('__attribute__((visibility("hidden"))) int wanted(void) { return 0; }', False),
        ("__attribute__((weak)) int wanted(void) { return 0; }", True),
    ],
)
def test_hidden_and_weak_definitions(host, top, tmp_path, source, loads):
    other = library(tmp_path / "o/libdep.so", source=source)
    assert agree(host, top(rpath=other.parent)).loads is loads


def test_the_older_hash_table(host, top, tmp_path):
    old = library(tmp_path / "o/libdep.so", defines=["wanted"], flags=["-Wl,--hash-style=sysv"])
    assert agree(host, top(rpath=old.parent)).loads
    assert not agree(host, top(rpath=old.parent, calls=["absent"])).loads


@pytest.mark.parametrize(
    ("offered", "problem"),
    [
        ({"versions": {"V2": ["wanted"]}}, None),
        ({"versions": {"V1": ["wanted"]}}, "missing_versions"),
        ({"versions": {"V1": ["wanted"], "V2": ["other"]}}, "missing_symbols"),
        ({"versions": {"V2": ["other"]}, "defines": ["wanted"]}, None),
        ({"defines": ["wanted"], "calls": ["getpid"]}, None),
    ],
)
def test_symbol_versions(host, top, tmp_path, offered, problem):
    linked = library(tmp_path / "linked/libdep.so", versions={"V2": ["wanted"]})
    present = library(tmp_path / "present/libdep.so", **offered)
    outcome = agree(host, top(needs=[linked], rpath=present.parent))
    assert getattr(outcome, problem) if problem else outcome.loads


@pytest.mark.parametrize(("at", "loads"), [("@@", True), ("@", False)])
def test_an_unversioned_reference_takes_only_the_default_version(host, top, tmp_path, at, loads):
    code = f'int impl(void) {{ return 0; }} __asm__(".symver impl, wanted{at}V2");'
    present = library(tmp_path / "p/libdep.so", source=code, versions={"V1": ["a"], "V2": []})
    assert agree(host, top(rpath=present.parent)).loads is loads


@pytest.mark.parametrize(("offset", "value"), [(4, 1), (18, 21)], ids=["32-bit", "other-cpu"])
def test_a_foreign_file_is_passed_over(host, top, good, stale, offset, value):
    data = bytearray(stale.read_bytes())
    data[offset] = value
    stale.write_bytes(data)
    assert agree(host, top(runpath=good.parent), LD_LIBRARY_PATH=stale.parent).loads


@pytest.mark.parametrize("size", [0, 100, 3000])
def test_a_truncated_file_ends_the_search(host, top, good, stale, size):
    os.truncate(stale, size)
    assert agree(host, top(runpath=good.parent), LD_LIBRARY_PATH=stale.parent).unreadable


def test_a_cycle(host, tmp_path):
    b = library(tmp_path / "libb.so")
    a = library(tmp_path / "liba.so", defines=["a"], calls=["b"], needs=[b], rpath="$ORIGIN")
    library(b, defines=["b"], calls=["a"], needs=[a])
    assert agree(host, a).loads


@pytest.mark.parametrize(("flags", "loads"), [([], True), (["-Wl,-z,nodefaultlib"], False)])
def test_the_system_libraries_and_nodefaultlib(host, tmp_path, flags, loads):
    resolver = library(tmp_path / "x/libresolv.so.2")
    assert agree(host, library(tmp_path / "t.so", needs=[resolver], flags=flags)).loads is loads


@pytest.mark.skipif(not SYSTEM.hwcaps, reason="this loader has no glibc-hwcaps levels")
def test_a_build_for_this_cpu_level_is_preferred(host, top, stale):
    library(stale.parent / "glibc-hwcaps" / SYSTEM.hwcaps[-1] / "libdep.so", defines=["wanted"])
    assert agree(host, top(rpath=stale.parent)).loads


@pytest.mark.parametrize("layout", ["new", "compat"])
def test_the_cache_reads_as_ldconfig_prints_it(tmp_path, good, layout):
    cache = tmp_path / "cache"
    (tmp_path / "conf").write_text(f"{good.parent}\n")
    build = [LDCONFIG, "-X", "-i", "-c", layout, "-C", cache, "-f", tmp_path / "conf"]
    subprocess.run(build, check=True, capture_output=True)
    listing = subprocess.run([LDCONFIG, "-p", "-C", cache], capture_output=True, text=True).stdout
    expected = {}
    for line in listing.splitlines():
        if " => " in line and "hwcap" not in line:
            expected.setdefault(line.split()[0], []).append(line.split(" => ")[1])
    ours = LoaderCache(cache.read_bytes())
    assert expected["libdep.so"] == [str(good)]
    assert {name: ours.paths(name) for name in expected} == expected


def test_the_cache_comes_after_runpath(tmp_path, host, top, good, stale):
    (tmp_path / "conf").write_text(f"{stale.parent}\n")
    build = [LDCONFIG, "-X", "-i", "-C", tmp_path / "cache", "-f", tmp_path / "conf"]
    subprocess.run(build, check=True, capture_output=True)
    system = SYSTEM._replace(cache=LoaderCache((tmp_path / "cache").read_bytes()))
    assert Process(host, system, {}, "/").open(str(top(runpath=good.parent))).loads
    outcome = Process(host, system, {}, "/").open(str(top()))
    assert (outcome.added[1].path, outcome.added[1].found_by) == (str(stale), "the loader cache")


@given(st.binary(max_size=200), st.sampled_from([b"glibc-ld.so.cache1.1", b"ld.so-1.7.0\0"]))
def test_a_damaged_cache_finds_nothing(tail, magic):
    assert LoaderCache(magic + tail).paths("libc.so.6") == []


def test_the_folders_of_an_old_loader_can_be_read_from_its_file():
    assert tuple(folder.rstrip("/") for folder in built_in_folders(LOADER)) == SYSTEM.folders


FOLDERS = st.lists(st.sampled_from("xyz"), max_size=2, unique=True)
SEARCH = st.tuples(st.sampled_from(["rpath", "runpath"]), FOLDERS)


@settings(max_examples=60)
@given(SEARCH, SEARCH, FOLDERS, st.tuples(*[st.sampled_from([None, "leaf", "other"])] * 3))
def test_random_layouts(host, tmp_path, of_top, of_middle, library_path, leaves):
    root = Path(tempfile.mkdtemp(dir=tmp_path))

    def search(choice):
        return {choice[0]: ":".join(f"$ORIGIN/../{folder}" for folder in choice[1])}

    leaf = library(root / "link/libleaf.so")
    for folder, symbol in zip("xyz", leaves, strict=True):
        middle = library(
            root / folder / "libmid.so", calls=["leaf"], needs=[leaf], **search(of_middle)
        )
        if symbol:
            library(root / folder / "libleaf.so", defines=[symbol])
    path = library(root / "top/top.so", needs=[middle], **search(of_top))
    agree(host, path, LD_LIBRARY_PATH=":".join(str(root / folder) for folder in library_path))
