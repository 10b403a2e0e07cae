"""What the commands write costs nobody a file."""

import os
import subprocess
import sys

import pytest

from tests.support.build_contexts import PYTHON, BuildContext
from tests.support.running import DOCTOR

PROJECT = ("lock", PYTHON, "--vllm=0.8.5", "--lock-format=uv", "-o.")


def test_a_project_that_is_replaced_is_kept(harness):
    theirs, text = harness.folder / "pyproject.toml", "[project]\nname = 'mine'\nversion = '1'\n"
    theirs.write_text(text)
    theirs.chmod(0o640)
    assert "as pyproject.toml.bak" in harness.doctor(*PROJECT, "--force").words
    assert (harness.folder / "pyproject.toml.bak").read_text() == text
    assert theirs.stat().st_mode & 0o777 == 0o640

    theirs.write_text(edited := f"{theirs.read_text()}\n[tool.mine]\n")
    harness.doctor(*PROJECT)
    copies = {path.name: path.read_text() for path in harness.folder.glob("*.bak")}
    assert copies == {"pyproject.toml.bak": text, "pyproject.toml.2.bak": edited}


def test_a_wheel_of_the_users_in_the_wheelhouse_is_kept(harness):
    theirs = harness.folder / "house/transformers-4.51.3-py3-none-any.whl"
    theirs.parent.mkdir()
    theirs.write_text("my build")
    harness.doctor("lock", PYTHON, "--vllm=0.8.5", "--wheelhouse=house")
    assert theirs.with_name(f"{theirs.name}.bak").read_text() == "my build"


def test_the_edited_files_of_a_build_context_are_kept(harness):
    (harness.folder / "out").mkdir()
    (harness.folder / "out/compose.yaml").write_text("mine")
    context = BuildContext(harness, "--target=cu121", "--force")
    assert "out/replaced.bak" in context.words
    assert context.text("replaced.bak/compose.yaml") == "mine"


def test_a_snapshot_replaces_only_an_earlier_snapshot_without_a_copy(harness):
    (harness.folder / "config.json").write_text("mine")
    for _ in range(2):
        harness.doctor("snapshot", "-o", "config.json")
    assert [path.read_text() for path in harness.folder.glob("*.bak")] == ["mine"]


FULL_DISK = """
mount -t tmpfs -o size=8m none disk && cd disk && cp -a ../venv . || exit
"$0" fix --python venv --yes >/dev/null 2>&1 || exit
mkdir out && echo mine >out/compose.yaml && echo mine >lock.txt && cp -a . ../before
head -c $(($(stat -f -c '%a * %S' .) - 16384)) /dev/zero >ballast
"$0" docker --target cu121 --force -o out
"$0" lock --target cu121 --force -o lock.txt
cat /dev/zero >>ballast
"$0" fix --python venv --rollback >/dev/null
rm ballast
diff -r --no-dereference . ../before && "$0" fix --python venv --rollback
"""


def test_a_full_disk_is_named_and_nothing_is_lost(harness):
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("user namespaces are not allowed")
    harness.wrong_torch()
    os.mkdir(harness.folder / "disk")
    result = harness.run("unshare", "-rm", "sh", "-c", FULL_DISK, DOCTOR)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stderr.count("Free some space") == 3
    assert "Errno" not in result.stderr


def test_a_file_too_large_to_read_is_kept_too(harness):
    (big := harness.folder / "big").touch()
    os.truncate(big, 1 << 27)
    harness.doctor("snapshot", "--python", sys.executable, "-o", big)
    assert big.with_name("big.bak").stat().st_size == 1 << 27


def test_a_folder_of_the_users_with_the_doctors_name_is_left_alone(harness):
    theirs = harness.folder / "house/vllm-doctor/requirements.txt"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("mine\n")
    words = harness.doctor("lock", PYTHON, "--vllm=0.8.5", "--wheelhouse=house").words
    assert "is something else, and was left alone" in words
    assert [path.read_text() for path in theirs.parent.iterdir()] == ["mine\n"]
