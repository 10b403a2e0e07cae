"""Reading and writing locks, with no index."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doctor.repair.errors import RepairError
from doctor.repair.locks.lock import Lock, Pin, as_requirements, merge_locks
from doctor.repair.locks.reading import MAX_BYTES, read_lock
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
        ('lock-version = "1.0"\npackages = 3', "not a valid pylock.toml"),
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
        assert merge_locks(locks).for_python(python, "x86_64").pins == lock.pins


WHEEL = "https://index.example/vllm-0.8.5-cp38-abi3-manylinux1_x86_64.whl"
PYLOCK = f"""\
lock-version = "1.0"
created-by = "uv"
[[packages]]
name = "vllm"
version = "0.8.5"
wheels = [{{ url = "{WHEEL}", hashes = {{ sha256 = "{HASH[7:]}" }} }}]
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ('"1.0"', '"1.7"'),
        ('created-by = "uv"', 'requires-python = "any"\nenvironments = ["?"]'),
        ('name = "vllm"', 'name = "vLLM"\nmarker = ""\nrequires-python = "3.*+"'),
        ("wheels =", 'sdist = { url = "https://index.example/vllm.tar.bz2" }\nwheels ='),
        ("vllm-0.8.5-", "other-0.8.5+cu124-"),
        (f'url = "{WHEEL}"', 'upload-time = "last week"'),
        ("} }]", '} }, { path = "unhashed.whl", hashes = {} }]'),
    ],
)
def test_a_pylock_may_break_the_specification_where_that_changes_no_pin(tmp_path, caplog, old, new):
    assert read(tmp_path, PYLOCK.replace(old, new)).pins == (Pin("vllm", "0.8.5", (HASH,)),)
    assert not caplog.records


def test_a_pylocks_local_build_keeps_its_address_and_gets_markers(tmp_path):
    names = [f"torch-2.6.0+cu124-cp312-{tag}.whl" for tag in ("cp312-linux_x86_64", "cp312-win32")]
    wheels = ", ".join(f'{{ path = "wheels/{name}" }}' for name in names)
    text = f'{PYLOCK}[[packages]]\nname = "torch"\nversion = "2.6.0+cu124"\nwheels = [{wheels}]'
    marker = 'python_version == "3.12" and platform_machine == "x86_64"'
    url = f"{tmp_path.as_uri()}/wheels/{names[0]}"
    assert read(tmp_path, text).pins[1:] == (Pin("torch", "2.6.0+cu124", (), marker, url),)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"1.0"', '"2.0"', "lock-version is not 1"),
        ("wheels =", "others =", "vllm has no wheel"),
        ("wheels =", 'marker = "os_name ?"\nwheels =', "Expected marker operator"),
        ('name = "vllm"', "name = 3", "not a valid pylock.toml"),
        ('version = "0.8.5"', "", "is not a pin"),
    ],
)
def test_a_pylock_that_cannot_be_used(tmp_path, old, new, reason):
    with pytest.raises(RepairError, match=reason):
        read(tmp_path, PYLOCK.replace(old, new))
