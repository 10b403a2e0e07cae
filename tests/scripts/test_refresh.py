"""scripts/refresh.py, in a checkout whose generators are fakes."""

import runpy
import shutil
import sys

import pytest

from tests.support.running import ROOT, run

STEPS = runpy.run_path(str(ROOT / "scripts/refresh.py"))["STEPS"]
FILES = {step: pattern.replace("*", "a") for step, pattern in STEPS.items()}
# As the real ones do, it finds the release table through the package.
GENERATOR = """
from pathlib import Path
import doctor
table = Path(doctor.__file__).with_name("data") / "releases.json"
(Path(__file__).parents[1] / {file!r}).write_text({text})
"""


class Checkout:
    def __init__(self, root):
        self.root = root
        for file in (*FILES.values(), "doctor/__init__.py", "pyproject.toml", "scripts/refresh.py"):
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).write_text("'old'")
        shutil.copy(ROOT / "scripts/refresh.py", root / "scripts")
        for step in STEPS:
            self.generator(step, "'new'" if step == "releases" else "table.read_text()")

    def generator(self, step, text):
        source = GENERATOR.format(file=FILES[step], text=text)
        (self.root / f"scripts/make_{step}.py").write_text(source)

    def refresh(self, *arguments):
        return run([sys.executable, self.root / "scripts/refresh.py", *arguments], rig=None)

    def contents(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_every_generator_is_a_step_whose_files_exist():
    assert {path.stem for path in ROOT.glob("scripts/make_*.py")} == {f"make_{s}" for s in STEPS}
    assert all(list(ROOT.glob(pattern)) for pattern in STEPS.values())


def test_each_step_builds_on_the_new_table(checkout):
    result = checkout.refresh()
    assert (result.returncode, result.stdout.count("changed ")) == (0, len(STEPS))
    assert {(checkout.root / file).read_text() for file in FILES.values()} == {"new"}
    assert checkout.refresh().stdout == "everything is current\n"


def test_named_steps_run_in_order_and_a_dry_run_writes_nothing(checkout):
    before = checkout.contents()
    listed = checkout.refresh("--dry-run", "locks", "releases").stdout.splitlines()
    assert listed == [f"would change {FILES[step]}" for step in ("releases", "locks")]
    assert checkout.refresh("lock").returncode == 2
    assert checkout.contents() == before


@pytest.mark.parametrize(
    ("step", "text", "reason"),
    [
        ("dockerfiles", "1 / 0", "dockerfiles ended with status 1"),
        ("locks", "''", "came out empty"),
        ("image_pins", "'--index-url https://me:sesame@index.example/simple'", "an address"),
        ("dockerfiles", "'ENV UV_INDEX=https://index.example'", "an address"),
    ],
)
def test_a_bad_step_leaves_the_checkout_as_it_was(checkout, step, text, reason):
    checkout.generator(step, text)
    before = checkout.contents()
    result = checkout.refresh()
    assert (result.returncode, checkout.contents()) == (1, before)
    assert reason in result.stderr
    assert "sesame" not in result.stderr + result.stdout


def test_a_file_that_cannot_be_written_spoils_no_other(checkout):
    (checkout.root / "docker/a/.Dockerfile.new").mkdir()
    before = checkout.contents()
    assert (checkout.refresh().returncode, checkout.contents()) == (1, before)
