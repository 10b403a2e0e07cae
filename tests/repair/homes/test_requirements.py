"""A reinstall from a mended requirements file is healthy, and the file is otherwise as it was."""

import codecs
import shutil

import pytest

from tests.support.repair_harness import fingerprint

pytestmark = pytest.mark.usefixtures("drifting")
BOUND = "transformers<5  # Otherwise no tokenizer can be loaded.\n"


def reinstalled(harness, *flags):
    shutil.rmtree(harness.venv, ignore_errors=True)
    harness.install("-r", "requirements.txt", *flags)
    return harness.versions()


def mend(harness, *flags, **how):
    return harness.fix("--yes", "--requirements", "requirements.txt", *flags, **how)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# Ours.\nvllm==0.8.5  # the server\n", f"# Ours.\nvllm==0.8.5  # the server\n{BOUND}"),
        ("cowsay\nvllm<0.9", f"cowsay\nvllm==0.8.5\n{BOUND}"),
        ("vllm==0.8.5\nTransformers>=4  # why\n", "vllm==0.8.5\nTransformers>=4,<5  # why\n"),
        (
            "vllm==0.8.5\ntransformers==5.0.0 ; os_name == 'posix'\ntorch==1 ; os_name == 'nt'\n",
            "vllm==0.8.5\ntransformers==4.57.6 ; os_name == 'posix'\ntorch==1 ; os_name == 'nt'\n",
        ),
    ],
)
def test_the_smallest_edit(harness, before, after):
    file = harness.folder / "requirements.txt"
    file.write_text(before)
    assert reinstalled(harness)["transformers"] == "5.0.0"
    venv = fingerprint(harness.venv)
    mend(harness)
    assert file.read_text() == after
    harness.fix("--rollback")
    assert (file.read_text(), fingerprint(harness.venv)) == (before, venv)
    file.write_text(after)
    assert reinstalled(harness)["transformers"] == "4.57.6"


@pytest.mark.parametrize(
    ("mark", "encoding", "end"),
    [
        (codecs.BOM_UTF8, "utf-8", "\r"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
        (b"", "cp1252", "\r\n"),
    ],
)
def test_a_file_is_written_as_it_was_saved(harness, mark, encoding, end):
    def saved(text):
        return mark + f"# Caf\u00e9\nvllm==0.8.5\n{text}".replace("\n", end).encode(encoding)

    harness.install("vllm==0.8.5")
    (file := harness.folder / "real.txt").write_bytes(saved(""))
    (harness.folder / "requirements.txt").symlink_to("real.txt")
    file.chmod(0o640)
    mend(harness)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (saved(BOUND), 0o640)
    assert (harness.folder / "requirements.txt").is_symlink()


def test_a_compiled_file_gets_the_new_stack_with_its_hashes(harness):
    harness.index.add(harness.wheels.pure("extra", "1"))
    harness.index.add(harness.wheels.vllm("0.9.1", "2.7.0", requires=["extra"]), date="2025-07-08")
    (harness.folder / "in.txt").write_text("vllm==0.8.5\ncowsay\n")
    harness.uv("pip", "compile", "in.txt", "--generate-hashes", "-o", "requirements.txt")
    reinstalled(harness)
    words = mend(harness, "--vllm=0.9.1").words
    assert "-vllm==0.8.5" in words
    assert "--hash" not in words
    mended = harness.versions()
    assert (mended["vllm"], mended["extra"], mended["cowsay"]) == ("0.9.1", "1", "2.0")
    assert reinstalled(harness, "--require-hashes") == mended
    assert "    # via vllm\n" in (harness.folder / "requirements.txt").read_text()


def test_included_files_and_constraints_are_followed(harness):
    (harness.folder / "base").mkdir()
    (harness.folder / "requirements.txt").write_text("-r base/all.txt\n")
    (harness.folder / "base/all.txt").write_text("-c ../pins.txt\n-r all.txt\nvllm==0.8.5\n")
    (harness.folder / "pins.txt").write_text("transformers==5.0.0\n")
    harness.install("vllm==0.8.5")
    mend(harness)
    assert (harness.folder / "pins.txt").read_text() == "transformers==4.57.6\n"
    assert (harness.folder / "requirements.txt").read_text() == "-r base/all.txt\n"


def test_a_file_beside_the_venv_is_offered_and_edited_only_when_that_is_agreed(harness):
    (file := harness.folder / "requirements.txt").write_text("vllm==0.8.5\n")
    reinstalled(harness)
    assert f"fix --python {harness.venv} --requirements {file}" in harness.fix("--yes").words
    assert file.read_text() == "vllm==0.8.5\n"
    assert "its packages stay" in mend(harness).words
    assert file.read_text() == f"vllm==0.8.5\n{BOUND}"
    assert "Nothing to change" in mend(harness).words
    harness.fix("--rollback")
    harness.fix("--rollback")
    assert harness.answering(["y", "y"])[0] == 0
    assert file.read_text() == f"vllm==0.8.5\n{BOUND}"


def test_the_diff_shows_no_password(harness):
    text = "vllm==0.8.5\n# --extra-index-url https://me:sesame@index.example/simple\n"
    (harness.folder / "requirements.txt").write_text(text)
    harness.install("vllm==0.8.5")
    words = mend(harness, "--dry-run").words
    assert "index.example" in words
    assert "sesame" not in words


@pytest.mark.parametrize(("data", "reason"), [(None, "No such file"), (b"\0\1", "is not text")])
def test_a_file_that_cannot_be_used_changes_nothing(harness, data, reason):
    harness.install("vllm==0.8.5")
    if data:
        (harness.folder / "requirements.txt").write_bytes(data)
    assert reason in mend(harness, expect=2).words
    assert not harness.store.exists()


def test_what_with_asks_for_holds_after_a_reinstall(harness):
    harness.index.add(harness.wheels.pure("tool", "1", requires=['cowsay; extra == "loud"']))
    (file := harness.folder / "requirements.txt").write_text(
        "vllm==0.8.5\ntransformers~=4.50\ntool\n"
    )
    reinstalled(harness)
    (harness.folder / "sub").mkdir()
    flags = ("--with=transformers<4.54", "--with=tool[loud]")
    harness.fix("--yes", "--requirements=sub/../requirements.txt", *flags)
    assert "transformers~=4.50," in file.read_text()
    assert reinstalled(harness).items() >= {"transformers": "4.53.3", "cowsay": "2.0"}.items()
