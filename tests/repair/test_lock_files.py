"""Reading and writing locks, and the user's settings, with no index."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doctor.repair.errors import RepairError
from doctor.repair.locks.lock import Lock, Pin, as_requirements, merged
from doctor.repair.locks.reading import MAX_BYTES, read_lock
from doctor.repair.locks.resolver import admitted
from doctor.repair.locks.sources import read_sources
from doctor.repair.locks.uv import Unsolvable
from tests.support.running import ROOT

STORED = (ROOT / "tests/stored/repair/lock.format-1.txt").read_text()
HASH = "sha256:" + "0" * 64


def read(tmp_path, data):
    (tmp_path / "lock.txt").write_bytes(data.encode() if isinstance(data, str) else data)
    return read_lock(str(tmp_path / "lock.txt"), None)


def test_a_stored_lock_opens_whole(tmp_path):
    lock = read(tmp_path, STORED)
    assert as_requirements(lock) == STORED
    assert lock.for_python("3.9", "x86_64").versions["numpy"] == "2.0.2"
    assert lock.for_python("3.12", "x86_64").versions["numpy"] == "2.2.5"


@pytest.mark.parametrize(
    "saved",
    [
        STORED.replace("\n", "\r\n").encode("utf-8-sig"),
        STORED.replace("\n", "\r").encode(),
        STORED.encode("utf-16"),
        STORED.replace(" ", "\u00a0").replace("numpy", "\x1b[1mnumpy\x1b[0m").encode(),
        STORED.replace("\n", " \n").encode(),
        ("\n\n" + STORED.replace("    ", "\t").rstrip()).encode(),
    ],
)
def test_as_people_save_it(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, STORED)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "holds no pins"),
        ("six==1.0", "pins no vLLM"),
        ("vllm>=0.8", "line 1: 'vllm>=0.8' is not pinned"),
        ("vllm==1\n\n-e .", "line 3: '-e .' is not a pin"),
        ("vllm==1 --hash=sha256:12", "cut short"),
        ("vllm @ git+https://me:secret@example.com/vllm", "is no wheel"),
        ("# vllm-doctor lock, format 2\nvllm==1", "its format is 2"),
        ('lock-version = "1.0"\npackages = 3', "not a sound pylock.toml"),
        (b"\x7fELF\x02\x01\x01\0\0\0", "not text"),
        pytest.param("#" * (MAX_BYTES + 1), "larger than", id="huge"),
    ],
)
def test_what_is_no_lock(tmp_path, text, reason):
    with pytest.raises(RepairError, match=reason) as raised:
        read(tmp_path, text)
    assert "secret" not in str(raised.value)


@given(note=st.text())
def test_a_note_cannot_add_or_hide_a_pin(tmp_path, note):
    pins = (Pin("vllm", "1", (HASH,)),)
    assert read(tmp_path, as_requirements(Lock(pins, notes=(note, f"{note}\\")))).pins == pins


@given(
    st.dictionaries(
        st.sampled_from(["3.9", "3.10", "3.12"]), st.sets(st.integers(1, 3)), min_size=1
    )
)
def test_a_merged_lock_gives_each_python_its_own(chosen):
    locks = {
        python: Lock(tuple(Pin(f"p{n}", str(len(numbers))) for n in sorted(numbers)))
        for python, numbers in chosen.items()
    }
    for python, lock in locks.items():
        assert merged(locks).for_python(python, "x86_64").pins == lock.pins


@given(st.lists(st.integers(1, 9), max_size=12))
def test_halving_admits_what_trying_one_by_one_would(weights):
    def attempt(some):
        if sum(some) > 15:
            raise Unsolvable("too heavy")

    expected = []
    for weight in weights:
        expected += [weight] * (sum(expected) + weight <= 15)
    assert admitted(weights, attempt) == expected


def sources(tmp_path, pip="", **variables):
    (tmp_path / "pip.conf").write_text(pip)
    env = {"HOME": str(tmp_path), "PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), **variables}
    return read_sources(env, str(tmp_path))


def test_pips_settings_reach_uv(tmp_path):
    env = sources(
        tmp_path,
        "[global]\nindex-url = https://a.example\nproxy = http://p%40x.example\ncert = /ca.pem\n"
        "trusted-host =\n  a.example\n  b.example\n[install]\nindex-url = https://b.example\n",
        PIP_EXTRA_INDEX_URL="https://c.example file:///nonexistent",
    ).env
    assert {
        "UV_DEFAULT_INDEX": "https://b.example",
        "UV_INDEX": "https://c.example",
        "UV_INDEX_STRATEGY": "unsafe-best-match",
        "UV_INSECURE_HOST": "a.example b.example",
        "HTTPS_PROXY": "http://p%40x.example",
        "SSL_CERT_FILE": "/ca.pem",
    }.items() <= env.items()


def test_uvs_own_settings_outrank_pips(tmp_path):
    pip = "[global]\nindex-url = https://pip.example\ncert = /pip.pem\n"
    assert sources(tmp_path, pip, SSL_CERT_FILE="/uv.pem").env["SSL_CERT_FILE"] == "/uv.pem"
    assert "UV_DEFAULT_INDEX" not in sources(tmp_path, pip, UV_INDEX_URL="https://uv.example").env
    (tmp_path / "uv.toml").write_text('[[index]]\nurl = "https://uv.example"\ndefault = true\n')
    assert "UV_DEFAULT_INDEX" not in sources(tmp_path, pip).env
