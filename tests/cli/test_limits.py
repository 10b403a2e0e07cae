"""Inputs past the limits of `docs/limits.md`, and the odd ones that fuzzing turned up."""

import gzip
import json
import os
import struct

import pytest

from doctor.binaries import ldcache
from doctor.binaries.elf import Elf, ElfError
from doctor.collect.launch.config_file import read_config_file
from doctor.collect.logs import source
from doctor.collect.model.folder import read_folder
from doctor.collect.native.demangle import demangle
from doctor.collect.runtime.env_file import parse_variables
from doctor.engine.diagnose import diagnose
from doctor.remedies.instructions import Instructions
from doctor.remedies.packages import require
from doctor.repair.errors import RepairError
from doctor.repair.locks.reading import read_lock
from doctor.repair.locks.sources import read_sources
from doctor.repair.locks.web import Web
from doctor.repair.venvs.store import Store
from doctor.report import shell
from doctor.snapshot import store
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.launch_spec import Model
from doctor.snapshot.linkage import Binary, Linkage
from doctor.snapshot.machine import Driver
from doctor.snapshot.packages import MissingFiles, NumpyUser
from doctor.snapshot.trials import Trial
from fuzz.readers.ldcache import new_cache
from tests.support.logs import OOM, graded, raised, snapshot_of
from tests.support.running import doctor
from tests.support.snapshots import dist, gpus, machine

DEEP = "[" * 200_000
FAILED = raised(OOM, "load_model")


def sparse(path, size):
    path.touch()
    os.truncate(path, size)
    return path


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        (["explain", "/dev/zero"], {}, "it is a device"),
        (["explain", "/dev/null"], {}, "it is empty"),
        (["check", "--from=/dev/zero"], {}, "32 MiB limit"),
        (["check", "--env-file=/dev/zero"], {}, "1 MiB limit"),
        (["lock", "--lock=/dev/zero"], {}, "larger than 16 MiB"),
        (["lock", "--target=cu121"], {"PIP_CONFIG_FILE": "/dev/zero"}, "16 MiB limit"),
        (["lock", "--target=cu121"], {"UV_CONFIG_FILE": "/dev/zero"}, "16 MiB limit"),
        (["targets"], {"VLLM_DOCTOR_RELEASES": "/dev/zero"}, "Not a regular file"),
        (["docker", "--ca-cert=/dev/zero"], {}, "Not a regular file"),
        (["preflight", "--", "docker", "run", "--env-file=/dev/zero", "i"], {}, "Not a regular"),
    ],
)
def test_a_file_without_an_end_is_refused(arguments, env, words):
    result = doctor(*arguments, env=env)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert words in result.stderr


def test_a_netrc_without_an_end_is_refused():
    sources = read_sources({"NETRC": "/dev/zero", "PIP_CONFIG_FILE": os.devnull}, "/")
    with pytest.raises(RepairError, match="16 MiB limit"):
        Web(sources).login("https://example.invalid/")


def test_a_log_over_the_limit_is_refused_unread(tmp_path):
    result = doctor("explain", sparse(tmp_path / "log", source.MAX_BYTES + 1), rig=None)
    assert (result.returncode, "32 GiB limit" in result.stderr) == (2, True)


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_a_stream_is_counted_as_it_unpacks(monkeypatch, packed):
    monkeypatch.setattr(source, "MAX_BYTES", 1 << 20)
    assert graded(packed(bytes(1 << 19) + FAILED.encode())) == ["error weights-oom"]
    with pytest.raises(source.NotText, match="limit"):
        snapshot_of(packed(bytes(1 << 20) + FAILED.encode()))


@pytest.mark.parametrize(
    "row",
    ["&quot;&#" + "9" * 5000, '{"log": "a", "level": ' + DEEP],
    ids=["entity", "json"],
)
def test_an_odd_row_leaves_the_rest_of_a_log_readable(row):
    assert graded(f"{row}\n{FAILED}") == ["error weights-oom"]


def doubling(times):
    """`f(A<int, int>, A<that, that>, ...)`."""
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    return "_Z1f1AIiiE" + "".join(f"S_IS{n}_S{n}_E" for n in digits[:times])


def test_a_symbol_that_would_unfold_to_gigabytes_stays_mangled():
    assert demangle(doubling(1)) == "f(A<int, int>, A<A<int, int>, A<int, int> >)"
    assert demangle(doubling(8)).count("int") == 2**10 - 2
    assert demangle(doubling(36)) == doubling(36)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("gpus", (), "1 to 256 GPUs"),
        ("gpus", gpus((8, 6)) * 257, "1 to 256 GPUs"),
        ("driver", Driver("550", (10**400, 0)), "beyond 64 bits"),
        ("driver", Driver("9" * 5000), "100 digits"),
        ("cwd", "/" * (1 << 21), "1,048,576 characters"),
        ("env", dict.fromkeys(map(str, range(20_001)), ""), "20,000 items"),
        ("trials", (Trial("cuda", seconds=float("nan")),), "beyond 64 bits"),
        ("trials", (Trial("", outcome="raised"),), "no kind"),
        ("numpy_users", (NumpyUser("absent", "/a.so", False),), "the distributions lack"),
        ("missing_files", (MissingFiles("absent", 1, (), True),), "the distributions lack"),
        ("linkage", Linkage((Binary("/a.so", "absent", "companion"),)), "the distributions lack"),
    ],
    ids=range(11),
)
def test_an_impossible_fact_costs_only_itself(name, value, words):
    snapshot = store.load(store.dump(machine(**{name: value, "peer_links": ()})).encode())
    assert [n for n, fact in snapshot.facts().items() if fact.failed] == [name]
    assert words in snapshot.facts()[name].reason
    assert not [failure for failure in diagnose(snapshot).failures if "bug" in failure]


def test_an_installed_vllm_that_no_distribution_backs():
    assert store.load(store.dump(machine(distributions=())).encode()).vllm_imports.failed


def test_a_malformed_version_in_front_of_a_sound_copy():
    hiding = dist("torch", "2.6.0;", site="/opt/site")
    remedy = require(machine(hiding, dist("torch", "2.6.0")), "Again", {"torch": "==2.6.0;"})
    assert remedy.summary.startswith("Again")


def test_a_variables_name_stays_text_in_a_remedy():
    steps = shell.steps(Instructions("", env={"A;b": "1", "\x1b[2J": "", "C": "1"}))
    assert [step[1] for step in steps] == ["'A;b'=1", r"$'\x1b[2J'", "C=1"]


PYLOCK = 'lock-version = "1.0"\n'
MARKER = "(" * 2000 + "os_name == 'posix'" + ")" * 2000


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n" * 300_001, "300,000 lines"),
        ("vllm==1\n" * 10_001, "10,000 pins"),
        ("vllm==1 ; " + " " * 20_000 + "x", "20,000 characters"),
        (f"vllm==1 ; {MARKER}", "more than 100 deep"),
        ("vllm==" + "9" * 5000, "100 digits"),
        (f"{PYLOCK}a = {DEEP}", "not a valid pylock"),
        (f"{PYLOCK}a = {'9' * 5000}", "not a valid pylock"),
        (f"{PYLOCK}{'a.' * 100_000}a = 1", "nested too deeply"),
        (f'{PYLOCK}[[packages]]\nname="a"\nmarker="{MARKER}"\nwheels=[{{}}]', "more than 100 deep"),
    ],
    ids=range(9),
)
def test_a_lock_over_a_limit(tmp_path, text, words):
    (tmp_path / "lock").write_text(text)
    with pytest.raises(RepairError, match=words):
        read_lock(str(tmp_path / "lock"), None)


def test_a_journal_that_is_too_deep_too_large_or_a_pipe(tmp_path):
    kept = Store(tmp_path / "venv")
    kept.folder.mkdir()
    (journal := kept.folder / "journal.json").write_text('{"schema": 1, "later": ' + DEEP)
    with pytest.raises(RepairError, match="is damaged"):
        kept.journal()
    sparse(journal, 65 << 20)
    with pytest.raises(OSError, match="64 MiB"):
        kept.journal()
    journal.unlink()
    os.mkfifo(journal)
    with pytest.raises(OSError, match="Not a regular file"):
        kept.journal()


def test_a_bash_function_that_never_ends_does_not_swallow_the_next():
    sound = b"BASH_FUNC_a%%=() {  echo\n B=2\n}\nA=1\n"
    assert parse_variables(sound, {}) == {"A": "1"}
    with pytest.raises(ValueError, match="line 1 "):
        parse_variables(b"BASH_FUNC_b%%=() {\n" + sound, {})


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 {x: 1}\n"
        + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(50)),
        f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 10_000}]",
        "a: " + "[" * 65 + "]" * 65,
    ],
    ids=["merges", "aliases", "depth"],
)
def test_a_config_file_that_unfolds_past_the_limits(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(NotKnown, match="over the limits"):
        read_config_file("c.yaml", str(tmp_path / "c.yaml"))


@pytest.mark.parametrize("depth", [64, 200_000])
def test_a_models_configuration_that_is_too_deep(tmp_path, depth):
    (tmp_path / "config.json").write_text('{"a": ' + "[" * depth + "]" * depth + "}")
    with pytest.raises(NotKnown, match="more than 64 deep"):
        read_folder(Model("m", "folder"), str(tmp_path))


@pytest.mark.parametrize("name", ["config.json", "model.safetensors.index.json"])
def test_a_models_file_over_the_limit_is_unknown_and_not_a_fault(tmp_path, name):
    (tmp_path / "config.json").write_text(json.dumps({"a": 1}))
    sparse(tmp_path / name, 65 << 20)
    with pytest.raises(NotKnown, match="over the limit"):
        read_folder(Model("m", "folder"), str(tmp_path))


@pytest.mark.parametrize(
    "header",
    [
        struct.pack("<Q", 1 << 60),
        struct.pack("<Q", len(DEEP) + 10) + f'{{"a":{{"b":{DEEP}'.encode(),
    ],
    ids=["size", "depth"],
)
def test_a_safetensors_header_over_a_limit(tmp_path, header):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_bytes(header)
    trouble = read_folder(Model("m", "folder"), str(tmp_path)).trouble
    assert trouble.details == ("model.safetensors has no whole safetensors header",)


def test_a_loader_cache_over_a_limit(monkeypatch):
    listed = [(0x303, f"/lib/{name}", 0) for name in ("liba.so", "b" * 256)]
    assert ldcache.LoaderCache(new_cache(listed)).paths("liba.so") == ["/lib/liba.so"]
    assert ldcache.LoaderCache(new_cache(listed)).paths("b" * 256) == []
    monkeypatch.setattr(ldcache, "MAX_ENTRIES", 1)
    assert ldcache.LoaderCache(new_cache(listed)).paths("liba.so") == []


def elf_with(path, table, *entries):
    """`table` is at the address 176, and is also the strings and the symbols."""
    tags = [(5, 176), (6, 176), (10, len(table)), *entries]
    dynamic, start = b"".join(struct.pack("<qQ", *tag) for tag in tags), 176 + len(table)
    header = struct.pack("<4sBBB9xHH12xQ14xHH6x", b"\x7fELF", 2, 1, 1, 3, 62, 64, 56, 2)
    segment = struct.Struct("<I4xQQ8xQ16x").pack
    segments = segment(1, 0, 0, start + len(dynamic)) + segment(2, start, start, len(dynamic))
    path.write_bytes(header + segments + table + dynamic)
    return Elf(str(path))


def test_overlapping_names_in_an_elf_file(tmp_path):
    name = b"a" * (1 << 20) + b"\0"
    assert len(elf_with(tmp_path / "a.so", name, (1, 0), (1, 1)).needed) == 2
    with pytest.raises(ElfError, match="corrupt dynamic section"):
        elf_with(tmp_path / "b.so", name, *((1, n) for n in range(60_000)))


def test_overlapping_version_chains_in_an_elf_file(tmp_path):
    # Each record reads as a library's, whose versions are all the records from there on.
    table = struct.pack("<12xI", 16) * 30_000 + bytes(16)
    with pytest.raises(ElfError, match="corrupt version needs"):
        _ = elf_with(tmp_path / "a.so", table, (0x6FFFFFFE, 176)).version_needs
