"""A uv project stays mended when uv itself syncs it."""

import sys
from itertools import count

import pytest

from tests.support.kills import SWAP, killed_at, restorer
from tests.support.repair_harness import fingerprint

pytestmark = pytest.mark.usefixtures("drifting")
PYTHON = "{}.{}".format(*sys.version_info)
PROJECT = f"""\
# Ours.
[project]
name = "service"
version = "1"
requires-python = "=={PYTHON}.*"
dependencies = [
    'vllm==0.8.5',  # the server
    "cowsay",
]
"""
CONSTRAINT = """
[tool.uv]
constraint-dependencies = [
    "transformers<5", # Otherwise no tokenizer can be loaded.
]
"""


def project(harness, text=PROJECT, *, sync=True, files=()):
    folder = harness.folder / "service"
    for name, content in {"pyproject.toml": text, **dict(files)}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode())
    harness.venv = folder / ".venv"
    harness.uv("sync" if sync else "lock", "--project", folder, "--python", sys.executable)
    return folder


def synced(harness, *flags):
    harness.uv("sync", "--project", harness.venv.parent, *flags)
    return harness.versions()


def state(folder):
    return {k: v for k, v in fingerprint(folder).items() if ".vllm-doctor" not in k}


def test_the_fault_does_not_come_back_and_a_rollback_restores_every_byte(harness):
    folder = project(harness)
    before = state(folder)
    assert harness.versions()["transformers"] == "5.0.0"
    assert '+ "transformers<5",' in harness.fix("--dry-run").words
    assert state(folder) == before

    harness.fix("--yes")
    assert (folder / "pyproject.toml").read_text() == PROJECT + CONSTRAINT
    mended = harness.versions()
    assert mended["transformers"] == "4.57.6"
    assert synced(harness, "--locked") == mended
    assert "Nothing to change" in harness.fix("--yes").words

    harness.fix("--rollback")
    assert state(folder) == before


def test_nor_does_an_upgrade_bring_it_back(harness):
    project(harness)
    harness.fix("--yes")
    assert synced(harness, "--upgrade")["transformers"] == "4.57.6"


@pytest.mark.parametrize(
    ("declared", "after"),
    [
        ("transformers==5.0.0", "transformers==4.57.6"),
        ("transformers >= 5, != 4.53.3 ; os_name == 'posix'", "transformers != 4.53.3 ; os_name"),
    ],
)
def test_a_requirement_that_demands_the_fault_is_rewritten(harness, declared, after):
    folder = project(harness, PROJECT.replace("cowsay", declared))
    harness.fix("--yes")
    assert after in (folder / "pyproject.toml").read_text()
    assert synced(harness, "--locked")["transformers"] == "4.57.6"


def test_the_projects_own_range_is_heeded(harness):
    project(harness, PROJECT.replace("cowsay", "transformers!=4.57.6"))
    harness.fix("--yes")
    assert synced(harness, "--locked")["transformers"] == "4.53.3"


def test_a_sound_project_is_not_edited_for_a_fault_of_its_venv(harness):
    folder = project(harness, PROJECT.replace("cowsay", "transformers==4.51.3"))
    files = [(folder / name).read_bytes() for name in ("pyproject.toml", "uv.lock")]
    harness.install("torch==2.7.0")
    harness.fix("--yes")
    assert [(folder / name).read_bytes() for name in ("pyproject.toml", "uv.lock")] == files
    assert harness.loads()


def test_a_faulty_lock_is_mended_under_a_venv_that_was_mended_by_hand(harness):
    folder = project(harness)
    harness.install("transformers==4.53.1")
    before, venv = state(folder), fingerprint(harness.venv, contents=False)
    assert "its packages stay" in harness.fix("--yes").words
    assert fingerprint(harness.venv, contents=False) == venv
    assert synced(harness, "--locked", "--dry-run")["transformers"] == "4.53.1"
    harness.fix("--rollback")
    assert state(folder) == before


def test_another_release_and_an_added_package_go_into_the_project(harness):
    harness.index.add(harness.wheels.pure("trainer", "1.0"))
    folder = project(harness)
    harness.fix("--vllm=0.9.2", "--with=trainer", "--yes")
    text = (folder / "pyproject.toml").read_text()
    assert "    'vllm==0.9.2',  # the server\n" in text
    assert '    "trainer>=1.0",\n]' in text
    mended = harness.versions()
    assert (mended["cowsay"], mended["torch"]) == ("2.0", "2.7.0")
    assert synced(harness, "--locked") == mended


def test_a_fresh_clone_gets_its_own_release(harness):
    project(harness, sync=False)
    harness.fix("--yes")
    mended = harness.versions()
    assert (mended["vllm"], mended["cowsay"]) == ("0.8.5", "2.0")
    assert synced(harness, "--locked") == mended
    assert harness.check().roots == []


def test_a_project_without_vllm_gets_it(harness):
    project(harness, PROJECT.replace("    'vllm==0.8.5',  # the server\n", ""))
    harness.fix("--vllm=0.8.5", "--yes")
    assert synced(harness, "--locked")["vllm"] == "0.8.5"
    assert harness.check().roots == []


def test_a_workspace_with_a_neighbour_and_windows_line_ends(harness):
    member = PROJECT.replace('"service"', '"api"').replace("cowsay", "transformers==5.0.0")
    root = f"""{PROJECT.replace("'vllm==0.8.5'", '"api", "shared"')}
[tool.uv.workspace]
members = ["packages/*"]

[tool.uv.sources]
api = {{ workspace = true }}
shared = {{ path = "../shared", package = false }}
""".replace("\n", "\r\n")
    files = {
        "packages/api/pyproject.toml": f"{member}[tool.uv]\npackage = false\n",
        "../shared/pyproject.toml": '[project]\nname = "shared"\nversion = "1"\n',
    }
    folder = project(harness, root, files=files)
    before = state(folder)
    harness.fix("--yes")
    assert "transformers==4.57.6" in (folder / "packages/api/pyproject.toml").read_text()
    data = (folder / "pyproject.toml").read_bytes()
    assert data.count(b"\n") == data.count(b"\r\n")
    assert synced(harness, "--locked")["transformers"] == "4.57.6"
    harness.fix("--rollback")
    assert state(folder) == before


def test_venv_only_leaves_the_project(harness):
    folder = project(harness)
    harness.fix("--yes", "--venv-only")
    assert (folder / "pyproject.toml").read_text() == PROJECT


def test_a_later_edit_is_never_lost_to_a_rollback(harness):
    folder = project(harness)
    harness.fix("--yes")
    edited = (folder / "pyproject.toml").read_text() + "# mine\n"
    (folder / "pyproject.toml").write_text(edited)
    assert "pyproject.toml" in harness.fix("--rollback", expect=2).words
    assert harness.versions()["transformers"] == "4.57.6"
    harness.fix("--rollback", "--force")
    assert (folder / "pyproject.toml").read_text() == PROJECT
    assert (folder / "pyproject.toml.bak").read_text() == edited


def test_after_a_kill_the_files_and_the_venv_go_together(harness):
    folder = project(harness)
    old, restore = state(folder), restorer(harness, "service")
    for step in count():
        if not killed_at(harness, step, "--yes", events=SWAP):
            break
        harness.fix("--yes")
        assert synced(harness, "--locked", "--dry-run")["transformers"] == "4.57.6"
        assert (folder / "pyproject.toml").read_text() == PROJECT + CONSTRAINT
        killed_at(harness, step, "--rollback", events=SWAP)
        harness.run_doctor("fix", "--rollback", "--python", harness.venv)
        assert state(folder) == old, step
        restore()
    assert step > 8


@pytest.mark.parametrize(
    ("lock", "command"),
    [("poetry.lock", "poetry --directory {} add"), ("pdm.lock", "pdm add --project {}")],
)
def test_poetry_and_pdm_get_their_own_command(harness, lock, command):
    harness.venv = harness.folder / ".venv"
    harness.install("vllm==0.8.5")
    (harness.folder / lock).touch()
    words = harness.fix("--yes").words
    assert f"{command.format(harness.folder)} vllm==0.8.5 'transformers<5'" in words
    assert harness.versions()["transformers"] == "4.57.6"


def test_pixis_environment_is_left_to_pixi(harness):
    harness.venv = harness.folder / ".pixi/envs/default"
    harness.install("vllm==0.8.5")
    harness.into_a_prefix(conda=True)
    before = fingerprint(harness.venv)
    words = harness.fix("--yes", expect=2).words
    assert f"pixi add --manifest-path {harness.folder} --pypi vllm==0.8.5 'transformers<5'" in words
    assert fingerprint(harness.venv) == before


def test_yes_if_new_edits_no_file(harness):
    folder = project(harness, sync=False)
    assert "will not be edited" in harness.fix("--vllm=0.9.2", "--yes-if-new").words
    assert ((folder / "pyproject.toml").read_text(), harness.loads()) == (PROJECT, True)
