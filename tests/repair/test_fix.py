"""The smallest change, and what the new venv is like."""

import csv
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from doctor.repair.locks.sources import read_sources
from doctor.repair.locks.uv import Uv
from doctor.repair.stacks.pythons import Pythons
from tests.support import running
from tests.support.repair_harness import fingerprint
from tests.support.wheels import THIS_PYTHON, digest, wheel


def test_wrong_torch_is_fixed_and_rolled_back(harness):
    harness.wrong_torch("cowsay==1.0")
    before, versions = fingerprint(harness.venv), harness.versions()
    assert harness.check().roots == ["torch-abi-mismatch"]

    result = harness.fix("--yes")
    assert "Change 1 torch 2.7.0 -> 2.6.0" in result.words
    assert f"rm -rf {harness.store}/previous-1" in result.words
    assert harness.versions() == {**versions, "torch": "2.6.0"}
    assert harness.check().verdict == "healthy"
    assert harness.loads()
    assert "torch==2.6.0 \\\n    --hash=" in (harness.venv / "vllm-doctor-lock.txt").read_text()
    assert "Nothing to change" in harness.fix("--yes").words

    harness.fix("--rollback")
    assert fingerprint(harness.venv) == before
    assert "nothing to roll back" in harness.fix("--rollback", expect=2).words


@pytest.mark.parametrize("name", ["it's a $venv", "v" * 120])
def test_scripts_and_activate_work_at_the_final_path(harness, name):
    harness.venv = harness.folder / name
    harness.fix("--vllm", "0.8.5", "--yes")
    assert harness.run(harness.venv / "bin/vllm").stdout == f"{harness.venv}\n"
    for shell in ("sh", "bash"):
        script = '. "$1/bin/activate" && vllm && echo "$VIRTUAL_ENV"'
        assert harness.run(shell, "-c", script, "-", harness.venv).stdout == f"{harness.venv}\n" * 2
    record = next(harness.site.glob("vllm-*/RECORD")).read_text().splitlines()
    for path, recorded, _ in csv.reader(record):
        assert recorded in ("", f"sha256={digest((harness.site / path).read_bytes())}")


def test_drift_moves_one_package_to_the_newest_that_works(harness):
    harness.install("vllm==0.9.2")
    versions = harness.versions()
    assert versions["transformers"] == "5.0.0"
    harness.fix("--yes")
    assert harness.versions() == {**versions, "transformers": "4.53.3"}


def test_the_users_packages_have_a_say_in_where_it_moves(harness):
    harness.install(
        "vllm==0.9.2", harness.wheels.pure("picky", "1", requires=["transformers!=4.53.3"])
    )
    harness.fix("--yes")
    assert {"picky": "1", "transformers": "4.53.1"}.items() <= harness.versions().items()


def test_nothing_changes_without_consent(harness):
    harness.wrong_torch()
    before = fingerprint(harness.venv)
    assert "torch 2.7.0 -> 2.6.0" in harness.fix("--dry-run", "--yes").words
    assert "no terminal" in harness.fix(expect=2, stdin="y\n").words
    assert "no terminal" in harness.fix("--yes-if-new", expect=2).words
    assert harness.answering([""])[0] == 2
    assert fingerprint(harness.venv) == before
    assert not harness.store.exists()
    assert harness.answering(["y"])[0] == 0
    assert harness.loads()


def test_packages_on_no_index_and_editable_ones_are_carried(harness):
    project = harness.folder / "project"
    (project / "mine").mkdir(parents=True)
    (project / "mine/__init__.py").write_text("answer = 42\n")
    editable = wheel(project, "mine", "0.1", {"mine.pth": f"{project}\n"})
    (project / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (project / "backend.py").write_text(
        "import shutil\ndef build_editable(to, *_, **__):\n"
        f"    shutil.copy({str(editable)!r}, to)\n    return {editable.name!r}\n"
    )
    private = wheel(harness.folder / "gone", "private", "3", script="private")
    harness.healthy("-e", project, private)
    shutil.rmtree(private.parent)

    assert "mine==0.1 (editable)" in harness.fix("--vllm", "0.9.2", "--yes").words
    assert harness.python("import mine; print(mine.answer)") == "42"
    assert harness.run(harness.venv / "bin/private").stdout == f"{harness.venv}\n"
    assert str(project) in harness.uv("pip", "list", "-e", "--python", harness.venv).stdout


def test_an_incompatible_package_is_named_and_left_out(harness):
    pure = harness.wheels.pure
    harness.healthy(
        pure("old-fashioned", "1", requires=["torch<2.7"]),
        pure("follower", "1", requires=["old-fashioned"]),
        harness.wheels.extension("flash-attn", "2.7"),
        "cowsay==1.0",
    )
    words = harness.fix("--vllm", "0.9.2", "--yes").words
    assert "old-fashioned 1 does not fit: it requires torch<2.7, and the new stack has 2.7" in words
    assert "follower 1 does not fit: it requires old-fashioned" in words
    assert "flash-attn 2.7 does not fit: flash_attn/_C.so needs" in words
    assert {"old-fashioned", "follower", "flash-attn"}.isdisjoint(harness.versions())
    assert harness.versions()["cowsay"] == "1.0"


def test_the_old_vllms_dependencies_go_unless_a_users_package_needs_them(harness):
    pure = harness.wheels.pure
    harness.index.add(pure("ray", "2"), pure("outlines", "1"), pure("nvidia-cusparse", "13"))
    harness.index.add(harness.wheels.vllm("0.8.4", "2.6.0", requires=["ray", "outlines"]))
    harness.install("vllm==0.8.4", pure("tuner", "1", requires=["ray"]), "nvidia-cusparse")
    assert "nvidia-cusparse==13, outlines==1" in harness.fix("--vllm", "0.9.2", "--yes").words
    assert harness.versions().keys() & {"ray", "outlines", "nvidia-cusparse"} == {"ray"}


def test_what_was_put_there_by_hand_is_kept(harness):
    harness.wrong_torch()
    with open(harness.venv / "bin/activate", "a") as script:
        script.write("export MINE=1\n")
    (harness.venv / "models").mkdir()
    (harness.venv / "models/weights").write_bytes(bytes(2 << 20))
    (harness.venv / "bin/serve.sh").write_text("vllm serve\n")
    (harness.site / "helper.py").write_text("value = 7\n")
    harness.fix("--yes")
    assert harness.run("sh", "-c", ". venv/bin/activate; echo $MINE").stdout == "1\n"
    assert (harness.venv / "models/weights").stat().st_size == 2 << 20
    assert (harness.venv / "bin/serve.sh").read_text() == "vllm serve\n"
    assert harness.python("import helper; print(helper.value)") == "7"


def test_a_local_build_of_vllm_stays_while_torch_is_fixed(harness):
    own = harness.wheels.vllm("0.8.6.dev1+gabc", "2.6.0", code="mine = True\n")
    harness.install(own, "transformers==4.51.3")
    harness.install("torch==2.7.0")
    harness.fix("--yes")
    assert harness.python("import vllm; print(vllm.mine)") == "True"
    assert harness.loads()


def test_a_damaged_local_build_of_vllm_is_not_dropped_unasked(harness):
    own = shutil.copy(harness.wheels.vllm("0.8.5+mine", "2.6.0"), harness.folder)
    harness.install(own, "transformers==4.51.3")
    os.remove(own)
    (harness.site / "vllm/_C.abi3.so").unlink()
    words = harness.fix("--yes", expect=2).words
    assert "is a build of its own" in words
    assert f"vllm-doctor fix --python {harness.venv} --vllm 0.8.5" in words


def test_a_local_build_of_a_dependency_is_not_dropped_unasked(harness):
    harness.install("vllm==0.9.2", harness.wheels.pure("transformers", "5.1.dev0"))
    assert "drops no local build unasked" in harness.fix("--yes", expect=2).words
    assert harness.answering(["y", "y"])[0] == 0
    assert harness.versions()["transformers"] == "4.53.3"


def test_a_cpu_torch_is_replaced_although_a_folder_of_wheels_offers_it(harness):
    cpu = harness.wheels.torch("2.6.0", cuda=False, local="+cpu")
    (harness.folder / "links").mkdir()
    shutil.copy(cpu, harness.folder / "links")
    harness.healthy("--find-links", "links")
    assert harness.check().roots == ["torch-cpu-build"]
    harness.fix("--yes", "--find-links", "links")
    assert harness.versions()["torch"] == "2.6.0"


def test_a_version_that_the_index_has_dropped_stays(harness):
    harness.wrong_torch()
    harness.index.withdraw("transformers")
    assert "Carry 1 transformers==4.51.3" in harness.fix("--yes").words
    assert harness.check().verdict == "healthy"


def test_damage_is_fixed_although_uvs_cache_shares_it(harness):
    harness.healthy("--link-mode=hardlink")
    with open(harness.site / "vllm/_C.abi3.so", "r+b") as library:
        library.truncate(100)
    assert harness.check().roots == ["broken-install"]
    harness.fix("--yes")
    assert harness.loads()


def test_a_venv_whose_python_is_gone_keeps_its_packages(harness):
    harness.healthy("cowsay==1.0")
    versions = harness.versions()
    (harness.venv / "bin/python").unlink()
    (harness.venv / "bin/python").symlink_to("/nonexistent/python")
    harness.fix("--yes")
    assert harness.versions() == versions


@pytest.mark.skipif(not find_spec("ensurepip"), reason="Debian packages it apart, as python3-venv")
def test_a_venv_made_by_pythons_own_module_keeps_pip_and_its_settings(harness):
    subprocess.run([sys.executable, "-m", "venv", "--prompt=mine", harness.venv], check=True)
    harness.wrong_torch()
    harness.fix("--yes")
    assert str(harness.venv) in harness.run(harness.venv / "bin/pip", "--version").stdout
    assert "prompt = mine" in (harness.venv / "pyvenv.cfg").read_text()


def test_a_link_to_the_venv_stays_a_link(harness):
    harness.wrong_torch()
    (harness.folder / ".venv").symlink_to("venv")
    harness.doctor("fix", "--yes")
    assert (harness.folder / ".venv").is_symlink()
    assert harness.loads()


@pytest.mark.parametrize(
    ("code", "torch", "said"),
    [("raise RuntimeError('boom')\n", "2.6.0", "boom"), ("", "2.5.0", "torch-abi-mismatch")],
)
def test_a_venv_that_fails_its_verification_is_not_swapped_in(harness, code, torch, said):
    harness.index.add(harness.wheels.torch("2.5.0"), harness.wheels.vllm("0.8.3", torch, code=code))
    harness.healthy()
    before = fingerprint(harness.venv)
    assert said in harness.fix("--vllm", "0.8.3", "--yes", expect=2).words
    assert fingerprint(harness.venv) == before
    assert not harness.store.exists()


def test_rollbacks_go_back_one_fix_at_a_time(harness):
    harness.fix("--vllm", "0.8.5", "--yes")
    first = fingerprint(harness.venv)
    harness.fix("--vllm", "0.9.2", "--yes")
    harness.fix("--rollback", "--dry-run")
    assert harness.versions()["vllm"] == "0.9.2"
    harness.fix("--rollback")
    assert fingerprint(harness.venv) == first
    harness.fix("--rollback")
    assert not harness.venv.exists()
    assert fingerprint(harness.store / "undone-2") == first


def test_a_rollback_needs_the_old_venv_and_the_one_that_fix_built(harness):
    harness.wrong_torch()
    harness.fix("--yes")
    harness.venv.rename(harness.folder / "built")
    harness.healthy()
    assert "no longer the venv" in harness.fix("--rollback", expect=2).words
    shutil.rmtree(harness.store / "previous-1")
    assert "no longer at" in harness.fix("--rollback", expect=2).words
    assert harness.loads()


def test_on_another_python_pure_packages_are_copied_and_compiled_ones_fetched(harness):
    own = "{}.{}".format(*sys.version_info)
    others = [f"3.{minor}" for minor in range(9, 15) if f"3.{minor}" != own]
    other = next(Pythons(Uv(read_sources(os.environ, "/")), None).among(others, ""))
    if other.path is None:
        pytest.skip("there is no second Python")
    pure, old_tag = (
        harness.wheels.pure,
        "cp{0}-cp{0}-linux_x86_64".format(other.version.replace(".", "")),
    )
    harness.index.add(pure("speedy", "1", tag=old_tag), pure("speedy", "1", tag=THIS_PYTHON))
    harness.uv("venv", "--python", other.path, harness.venv)
    harness.install("cowsay==1.0", "speedy", pure("homemade", "1", tag=old_tag))
    words = harness.fix("--vllm=0.8.5", f"--python-version={own}", "--yes").words
    assert f"homemade 1 does not fit: it cannot be copied to Python {own}" in words
    assert THIS_PYTHON in next(harness.site.glob("speedy-*/WHEEL")).read_text()
    assert harness.run(harness.venv / "bin/cowsay").stdout == f"{harness.venv}\n"


def test_what_triton_imports_without_saying_so_is_found_and_locked(harness):
    # Triton needs the headers, which this machine may lack.
    (harness.folder / "Python.h").touch()
    harness.env["CPATH"] = harness.folder
    pure, index = harness.wheels.pure, harness.index
    index.add(pure("triton", "3.2.0"), pure("triton", "3.3.0"), pure("setuptools", "80.0"))
    for version, triton in (("0.7.3", "3.2.0"), ("0.8.3", "3.3.0"), ("0.8.4", "3.2.0")):
        wheel = harness.wheels.vllm(version, "2.6.0", requires=[f"triton=={triton}"])
        index.add(wheel, date="2025-04-15")
    for version, graded in (("0.7.3", "warning"), ("0.8.3", None), ("0.8.4", "error")):
        harness.install(f"vllm=={version}", "transformers==4.51.3")
        report = harness.check()
        assert report.graded == ([f"{graded} requirement-conflict"] if graded else [])
        locked = harness.doctor("lock", f"--vllm={version}").stdout
        assert ("setuptools==80.0 " in locked) == bool(graded)
    assert "triton 3.2.0 requires setuptools, though" in report.words
    harness.fix("--yes")
    assert (harness.versions()["setuptools"], harness.check().findings) == ("80.0", [])


def test_an_unrelated_package_with_a_malformed_version_is_carried(harness):
    harness.wrong_torch("cowsay==1.0")
    metadata = next(harness.site.glob("cowsay-*/METADATA"))
    text = metadata.read_text().replace("Version: 1.0", "Version: 1.0 (patched)")
    metadata.unlink()
    metadata.write_text(text)
    harness.fix("--yes")
    assert harness.versions()["cowsay"] == "1.0 (patched)"


def test_an_incomplete_check_is_no_all_clear(harness):
    harness.env["UV_LINK_MODE"] = "copy"
    harness.healthy()
    os.truncate(harness.site / "torch/lib/libtorch_cuda.so", 2 << 30)
    script = 'ulimit -v 1000000; exec "$0" fix --python venv'
    words = " ".join(harness.run("sh", "-c", script, running.DOCTOR).stdout.split())
    assert "Nothing to change" not in words
    assert "Not checked" in words
    assert "ulimit -v" in words


@pytest.mark.parametrize("closed", ["", "cowsay-*/RECORD"])
def test_a_venv_whose_packages_cannot_be_read_is_not_replaced(harness, closed):
    harness.env["UV_LINK_MODE"] = "copy"
    harness.wrong_torch("cowsay==1.0")
    before = harness.versions()
    path = next(harness.site.glob(closed)) if closed else harness.site
    path.chmod(0)
    # Root reads every file, unless it gives that right up.
    obeying = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    result = harness.run(*obeying, running.DOCTOR, "fix", "--python=venv", "--yes")
    assert (result.returncode, "Permission denied" in result.stderr) == (2, True), result.stdout
    path.chmod(0o755)
    assert harness.versions() == before
