"""`diff`: one machine over time, and fleets."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from doctor.app.diff import MAX_SNAPSHOTS
from doctor.fleet.groups import compare
from doctor.fleet.member import member_of
from doctor.snapshot import store
from doctor.snapshot.fact import absent, failed
from doctor.snapshot.machine import Driver, DriverLibrary, Gpu
from doctor.snapshot.packages import MissingFiles
from tests.support.fake_venv import NEW_ABI_SYMBOL
from tests.support.running import ABOUT_THIS_HOST, doctor
from tests.support.schemas import valid
from tests.support.snapshots import SITE, dist, host, machine

OLD_DRIVER = Driver("470.256.02", (11, 4))
NEWER_DRIVER = Driver("570.86.15", (12, 8))
VLLM = dist("vllm", "0.8.5", "torch==2.6.0", "transformers>=4.51.1", "click", "regex")


@pytest.fixture
def save(tmp_path):
    def write(**machines):
        for name, snapshot in machines.items():
            (tmp_path / f"{name}.json").write_text(store.dump(snapshot))
        return [tmp_path / f"{name}.json" for name in machines]

    return write


def diff(*arguments, status=0, **how):
    result = doctor("diff", "--format", "json", *arguments, rig=None, **how)
    assert result.returncode == status, result.stderr
    return valid("diff", result.stdout)


def changes(before, after):
    pair = [member_of("before", before), member_of("after", after)]
    return compare(pair, from_first=True).groups[1].differences


def node(number, *packages, **facts):
    """A healthy node, which differs from the others as real nodes do."""
    cards = (Gpu(0, "NVIDIA A10", (8, 6), f"GPU-{number:08x}", memory_used=number << 16),)
    env = {
        "VLLM_DP_RANK": str(number),
        "NVIDIA_VISIBLE_DEVICES": cards[0].uuid,
        "TRITON_CACHE_DIR": f"/scratch/job{number}",
        "PATH": f"/run/{number}/bin:/usr/bin",
        **facts.pop("env", {}),
    }
    usual = {"gpus": cards, "env": env, "host": host(memory_available=(60 << 30) - number)}
    return machine(*packages, **{**usual, **facts})


def test_a_real_venv_before_and_after_its_torch_is_swapped(stack, tmp_path):
    before, after = tmp_path / "before.json", tmp_path / "after.json"
    doctor("snapshot", "--python", stack.root, "-o", before)
    stack.install_torch("2.7.0", symbols=[NEW_ABI_SYMBOL])
    stack.package("aaa", "1.0")
    env = {"NCCL_DEBUG": "INFO", "VLLM_API_KEY": "SECRET1", "VLLM_X": "https://u:SECRET2@h/"}
    doctor("snapshot", "--python", stack.root, "-o", after, env=env)
    group = diff(before, after, "--ignore", ",".join(ABOUT_THIS_HOST))["groups"][1]
    first, *_, last = group["differences"]
    assert (first["name"], first["named_by"]) == ("torch", "torch-abi-mismatch")
    assert (first["before"][:5], first["after"][:5]) == ("2.6.0", "2.7.0")
    assert (last["name"], last["before"], last["weight"]) == ("aaa", None, "minor")
    assert (group["findings"][0]["finding"]["id"], group["findings"][0]["new"]) == (
        "torch-abi-mismatch",
        True,
    )
    back = diff(after, before)["groups"][1]
    assert "torch-abi-mismatch" in [finding["id"] for finding in back["gone"]]
    for form in ("text", "markdown", "json"):
        text = doctor("diff", before, after, "--format", form, "--verbose").stdout
        assert ("API" in text, "SECRET" in text) == (True, False)


def test_with_no_finding_the_order_is_by_weight_and_by_the_size_of_the_step():
    before = machine(VLLM, dist("click", "8.1.7"), dist("regex", "2024.1.1"), dist("cow", "1"))
    after = machine(
        VLLM,
        dist("click", "8.1.8"),
        dist("regex", "2025.1.1"),
        dist("cow", "9"),
        dist("transformers", "4.52.1"),
        driver=NEWER_DRIVER,
    )
    found = changes(before, after)
    assert [d.name for d in found] == ["driver", "transformers", "regex", "click", "cow"]
    assert {d.named_by for d in found} == {None}


def test_what_a_new_finding_names_comes_before_what_weighs_more():
    before = machine(VLLM, dist("click", "8.1.7"), dist("regex", "1"), dist("installed", "1"))
    after = machine(VLLM, dist("regex", "1"), dist("installed", "2"), driver=NEWER_DRIVER)
    assert [(d.name, d.named_by) for d in changes(before, after)] == [
        ("click", "requirement-conflict"),
        ("driver", None),
        # The finding says "not installed", and does not mean this package.
        ("installed", None),
    ]


def test_a_fact_that_is_not_known_is_no_change_and_one_that_is_gone_is(save):
    hung = machine(driver=failed("NVML hung"), gpus=failed("NVML hung"))
    gone = machine(driver=absent("none"), gpus=absent("none"))
    good, *others = save(good=machine(), hung=hung, gone=gone)
    group = diff("--reference", good, others[0])["groups"][1]
    assert group["differences"] == []
    assert [gap["area"] for gap in group["not_compared"]] == ["driver", "gpu"]
    assert diff("--strict", "--reference", good, others[0], status=1)["drifted"] == ["hung"]
    assert {d.name: d.after for d in changes(machine(), gone)} == {"driver": None, "GPUs": None}


@pytest.mark.parametrize("size", [5, 120])
def test_a_fleet_and_its_odd_ones_out(save, tmp_path, size):
    lost = MissingFiles("vllm", 1, (f"{SITE}/vllm/__init__.py",), True)
    save(
        **{f"node{n:03}": node(n) for n in range(size)},
        newer=node(900, dist("transformers", "4.52.1")),
        old=node(901, driver=OLD_DRIVER),
        damaged=node(902, missing_files=(lost,)),
    )
    document = diff(tmp_path)
    assert (document["baseline"], document["drifted"]) == ("node000", ["damaged", "old", "newer"])
    usual, old, newer = document["groups"]
    assert (len(usual["machines"]), usual["stack"]["driver"]) == (size + 1, "550.144.03")
    assert [(s["finding"]["id"], s["machines"]) for s in usual["findings"]] == [
        ("broken-install", ["damaged"])
    ]
    assert [(d["name"], d["named_by"]) for d in old["differences"]] == [
        ("driver", "driver-too-old")
    ]
    assert ([d["name"] for d in newer["differences"]], newer["findings"]) == (["transformers"], [])
    text = doctor("diff", tmp_path).stdout
    assert text.startswith(f"{size + 3} machines in 3 stacks; 3 differ from node000\n")
    assert "broken-install on damaged" in text
    assert len(text.splitlines()) < 25


@pytest.mark.parametrize(
    ("other", "flags", "status"),
    [
        (node(1), [], 0),
        (node(1), ["--strict"], 1),
        (node(1, dist("cowsay", "1")), [], 0),
        (node(1, dist("vllm-plugin", "1")), [], 1),
        (node(1, env={"NCCL_P2P_DISABLE": "1"}), [], 1),
        (node(1, env={"NCCL_P2P_DISABLE": "1"}), ["--allow", "nccl_*"], 0),
        (node(1, driver=NEWER_DRIVER), [], 1),
        (node(1, driver=NEWER_DRIVER), ["--allow", "driver"], 0),
        (node(1, driver=OLD_DRIVER), ["--allow", "driver"], 1),
    ],
)
@pytest.mark.parametrize("copies", [1, 3])
def test_drift_from_a_reference(save, tmp_path, other, flags, status, copies):
    """The reference rules even where it is outnumbered."""
    names = [f"n{n}" for n in range(copies)]
    golden, *_ = save(golden=node(0), **dict.fromkeys(names, other))
    document = diff("--reference", golden, tmp_path, *flags, status=status)
    assert (document["baseline"], document["drifted"]) == ("golden", names if status else [])
    assert doctor("diff", tmp_path, *flags).returncode == 0


def test_only_the_driver_library_that_wins_is_compared():
    own = DriverLibrary("libcuda.so.1", "/usr/lib/libcuda.so", "the loader cache")
    stub = DriverLibrary("libcuda.so.1", "/stubs/libcuda.so", "LD_LIBRARY_PATH", stub=True)
    assert changes(machine(), machine(driver_libraries=(own, stub))) == []
    found = changes(machine(), machine(driver_libraries=(stub, own)))
    assert [(d.name, d.after) for d in found] == [("libcuda.so.1", stub.path)]


def test_a_snapshot_does_not_drift_from_itself(save):
    (path,) = save(only=machine(driver=OLD_DRIVER))
    assert diff("--strict", "--reference", path, path)["drifted"] == []
    text = doctor("diff", path, "-", stdin=path.read_text()).stdout
    assert text.startswith("No differences, no new findings")


def test_the_same_environment_in_another_folder_is_the_same_stack():
    here = machine(env={"LD_LIBRARY_PATH": "/srv/venv/lib"})
    there = store.load(store.dump(here).replace("/srv/venv", "/opt/env").encode())
    assert [(d.name, d.weight.name) for d in changes(here, there)] == [("environment", "MINOR")]


def test_an_unreadable_snapshot_costs_only_itself_and_does_not_pass(save, tmp_path):
    first, *_ = save(a=node(1), b=node(2), c=node(3))
    (tmp_path / "unreached.json").touch()
    document = diff("--reference", first, tmp_path, status=2)
    assert document["groups"][0]["machines"] == ["a", "b", "c"]
    assert document["unreadable"] == [f"cannot read {tmp_path}/unreached.json: it is empty"]


def test_files_of_one_name_go_by_their_paths(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "s.json").write_text(store.dump(machine()))
    groups = diff("a", "b", cwd=tmp_path)["groups"]
    assert [group["machines"] for group in groups] == [["a/s.json"], ["b/s.json"]]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a.json"], "two snapshots or more"),
        (["a.json", "none.json"], "none.json: No such file"),
        (["--reference", "none.json", "a.json", "b.json"], "none.json: No such file"),
        (["a.json", "empty"], "holds no .json file"),
        (["-", "-"], "only one of the snapshots"),
        ([str(n) for n in range(MAX_SNAPSHOTS + 1)], "limit of 10,000"),
    ],
    ids=range(6),
)
def test_what_cannot_be_compared_is_refused(save, tmp_path, arguments, words):
    save(a=machine(), b=machine())
    (tmp_path / "empty").mkdir()
    result = doctor("diff", *arguments, cwd=tmp_path, rig=None)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_search_path_shows_only_what_moved(save):
    paths = save(a=machine(env={"PATH": "/a:/b:/c"}), b=machine(env={"PATH": "/d:/a:/b"}))
    assert "PATH: gained /d, lost /c\n" in doctor("diff", *paths).stdout


def test_names_and_values_stay_text(save):
    odd = "<b>*x*\x1b[2J [l](u)"
    paths = save(a=machine(), **{odd: machine(env={"NCCL_DEBUG": odd})})
    assert "\x1b" not in doctor("diff", *paths).stdout
    html = MarkdownIt().render(doctor("diff", *paths, "--format", "markdown").stdout)
    assert set(re.findall(r"<(\w+)", html)) == {"h2", "h3", "ul", "li"}


KINDS = [machine(), machine(driver=NEWER_DRIVER), machine(dist("transformers", "4.52.1"))]
MEMBERS = [member_of("", snapshot) for snapshot in KINDS]


@settings(max_examples=40)
@given(st.lists(st.integers(0, 2), min_size=3, max_size=12))
def test_each_machine_is_in_the_one_group_of_its_stack(kinds):
    members = [replace(MEMBERS[kind], name=f"{kind}-{n}") for n, kind in enumerate(kinds)]
    comparison = compare(members, from_first=False)
    groups = [[member.name for member in group.members] for group in comparison.groups]
    assert sorted(groups) == [[m.name for m in members if m.name[0] == str(k)] for k in {*kinds}]
    assert len(groups[0]) == max(map(len, groups))
    assert comparison.drifted == [name for group in groups[1:] for name in group]
