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
from tests.support.clinic import fingerprint
from tests.support.wheels import THIS_PYTHON, digest, wheel


def test_wrong_torch_is_mended_and_rolled_back(clinic):
    clinic.wrong_torch("cowsay==1.0")
    before, versions = fingerprint(clinic.venv), clinic.versions()
    assert clinic.check().roots == ["torch-abi-mismatch"]

    result = clinic.fix("--yes")
    assert "Change 1 torch 2.7.0 -> 2.6.0" in result.words
    assert f"rm -rf {clinic.store}/previous-1" in result.words
    assert clinic.versions() == {**versions, "torch": "2.6.0"}
    assert clinic.check().verdict == "healthy"
    assert clinic.loads()
    assert "torch==2.6.0 \\\n    --hash=" in (clinic.venv / "vllm-doctor-lock.txt").read_text()
    assert "Nothing to change" in clinic.fix("--yes").words

    clinic.fix("--rollback")
    assert fingerprint(clinic.venv) == before
    assert "nothing to roll back" in clinic.fix("--rollback", expect=2).words


@pytest.mark.parametrize("name", ["it's a $venv", "v" * 120])
def test_scripts_and_activate_work_at_the_final_path(clinic, name):
    clinic.venv = clinic.folder / name
    clinic.fix("--vllm", "0.8.5", "--yes")
    assert clinic.run(clinic.venv / "bin/vllm").stdout == f"{clinic.venv}\n"
    for shell in ("sh", "bash"):
        script = '. "$1/bin/activate" && vllm && echo "$VIRTUAL_ENV"'
        assert clinic.run(shell, "-c", script, "-", clinic.venv).stdout == f"{clinic.venv}\n" * 2
    record = next(clinic.site.glob("vllm-*/RECORD")).read_text().splitlines()
    for path, recorded, _ in csv.reader(record):
        assert recorded in ("", f"sha256={digest((clinic.site / path).read_bytes())}")


def test_drift_moves_one_package_to_the_newest_that_works(clinic):
    clinic.install("vllm==0.9.2")
    versions = clinic.versions()
    assert versions["transformers"] == "5.0.0"
    clinic.fix("--yes")
    assert clinic.versions() == {**versions, "transformers": "4.53.3"}


def test_the_users_packages_have_a_say_in_where_it_moves(clinic):
    clinic.install(
        "vllm==0.9.2", clinic.bench.pure("picky", "1", requires=["transformers!=4.53.3"])
    )
    clinic.fix("--yes")
    assert {"picky": "1", "transformers": "4.53.1"}.items() <= clinic.versions().items()


def test_nothing_changes_without_consent(clinic):
    clinic.wrong_torch()
    before = fingerprint(clinic.venv)
    assert "torch 2.7.0 -> 2.6.0" in clinic.fix("--dry-run", "--yes").words
    assert "no terminal" in clinic.fix(expect=2, stdin="y\n").words
    assert "no terminal" in clinic.fix("--yes-if-new", expect=2).words
    assert clinic.answering([""])[0] == 2
    assert fingerprint(clinic.venv) == before
    assert not clinic.store.exists()
    assert clinic.answering(["y"])[0] == 0
    assert clinic.loads()


def test_packages_on_no_index_and_editable_ones_are_carried(clinic):
    project = clinic.folder / "project"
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
    private = wheel(clinic.folder / "gone", "private", "3", script="private")
    clinic.healthy("-e", project, private)
    shutil.rmtree(private.parent)

    assert "mine==0.1 (editable)" in clinic.fix("--vllm", "0.9.2", "--yes").words
    assert clinic.python("import mine; print(mine.answer)") == "42"
    assert clinic.run(clinic.venv / "bin/private").stdout == f"{clinic.venv}\n"
    assert str(project) in clinic.uv("pip", "list", "-e", "--python", clinic.venv).stdout


def test_what_does_not_fit_is_named_and_left_out(clinic):
    pure = clinic.bench.pure
    clinic.healthy(
        pure("old-fashioned", "1", requires=["torch<2.7"]),
        pure("follower", "1", requires=["old-fashioned"]),
        clinic.bench.extension("flash-attn", "2.7"),
        "cowsay==1.0",
    )
    words = clinic.fix("--vllm", "0.9.2", "--yes").words
    assert "old-fashioned 1 does not fit: it requires torch<2.7, and the new venv has 2.7" in words
    assert "follower 1 does not fit: it requires old-fashioned" in words
    assert "flash-attn 2.7 does not fit: flash_attn/_C.so needs" in words
    assert {"old-fashioned", "follower", "flash-attn"}.isdisjoint(clinic.versions())
    assert clinic.versions()["cowsay"] == "1.0"


def test_the_old_vllms_dependencies_go_unless_a_users_package_needs_them(clinic):
    pure = clinic.bench.pure
    clinic.index.add(pure("ray", "2"), pure("outlines", "1"), pure("nvidia-cusparse", "13"))
    clinic.index.add(clinic.bench.vllm("0.8.4", "2.6.0", requires=["ray", "outlines"]))
    clinic.install("vllm==0.8.4", pure("tuner", "1", requires=["ray"]), "nvidia-cusparse")
    assert "nvidia-cusparse==13, outlines==1" in clinic.fix("--vllm", "0.9.2", "--yes").words
    assert clinic.versions().keys() & {"ray", "outlines", "nvidia-cusparse"} == {"ray"}


def test_what_was_put_there_by_hand_is_kept(clinic):
    clinic.wrong_torch()
    with open(clinic.venv / "bin/activate", "a") as script:
        script.write("export MINE=1\n")
    (clinic.venv / "models").mkdir()
    (clinic.venv / "models/weights").write_bytes(bytes(2 << 20))
    (clinic.venv / "bin/serve.sh").write_text("vllm serve\n")
    (clinic.site / "helper.py").write_text("value = 7\n")
    clinic.fix("--yes")
    assert clinic.run("sh", "-c", ". venv/bin/activate; echo $MINE").stdout == "1\n"
    assert (clinic.venv / "models/weights").stat().st_size == 2 << 20
    assert (clinic.venv / "bin/serve.sh").read_text() == "vllm serve\n"
    assert clinic.python("import helper; print(helper.value)") == "7"


def test_a_local_build_of_vllm_stays_while_torch_is_mended(clinic):
    own = clinic.bench.vllm("0.8.6.dev1+gabc", "2.6.0", code="mine = True\n")
    clinic.install(own, "transformers==4.51.3")
    clinic.install("torch==2.7.0")
    clinic.fix("--yes")
    assert clinic.python("import vllm; print(vllm.mine)") == "True"
    assert clinic.loads()


def test_a_damaged_local_build_of_vllm_is_not_dropped_unasked(clinic):
    own = shutil.copy(clinic.bench.vllm("0.8.5+mine", "2.6.0"), clinic.folder)
    clinic.install(own, "transformers==4.51.3")
    os.remove(own)
    (clinic.site / "vllm/_C.abi3.so").unlink()
    words = clinic.fix("--yes", expect=2).words
    assert "is a build of its own" in words
    assert f"vllm-doctor fix --python {clinic.venv} --vllm 0.8.5" in words


def test_a_local_build_of_a_dependency_is_not_dropped_unasked(clinic):
    clinic.install("vllm==0.9.2", clinic.bench.pure("transformers", "5.1.dev0"))
    assert "drops no local build unasked" in clinic.fix("--yes", expect=2).words
    assert clinic.answering(["y", "y"])[0] == 0
    assert clinic.versions()["transformers"] == "4.53.3"


def test_a_cpu_torch_is_replaced_although_a_folder_of_wheels_offers_it(clinic):
    cpu = clinic.bench.torch("2.6.0", cuda=False, local="+cpu")
    (clinic.folder / "links").mkdir()
    shutil.copy(cpu, clinic.folder / "links")
    clinic.healthy("--find-links", "links")
    assert clinic.check().roots == ["torch-cpu-build"]
    clinic.fix("--yes", "--find-links", "links")
    assert clinic.versions()["torch"] == "2.6.0"


def test_a_version_that_the_index_has_dropped_stays(clinic):
    clinic.wrong_torch()
    clinic.index.withdraw("transformers")
    assert "Carry 1 transformers==4.51.3" in clinic.fix("--yes").words
    assert clinic.check().verdict == "healthy"


def test_damage_is_mended_although_uvs_cache_shares_it(clinic):
    clinic.healthy("--link-mode=hardlink")
    with open(clinic.site / "vllm/_C.abi3.so", "r+b") as library:
        library.truncate(100)
    assert clinic.check().roots == ["broken-install"]
    clinic.fix("--yes")
    assert clinic.loads()


def test_a_venv_whose_python_is_gone_keeps_its_packages(clinic):
    clinic.healthy("cowsay==1.0")
    versions = clinic.versions()
    (clinic.venv / "bin/python").unlink()
    (clinic.venv / "bin/python").symlink_to("/nonexistent/python")
    clinic.fix("--yes")
    assert clinic.versions() == versions


@pytest.mark.skipif(not find_spec("ensurepip"), reason="Debian packages it apart, as python3-venv")
def test_a_venv_made_by_pythons_own_module_keeps_pip_and_its_settings(clinic):
    subprocess.run([sys.executable, "-m", "venv", "--prompt=mine", clinic.venv], check=True)
    clinic.wrong_torch()
    clinic.fix("--yes")
    assert str(clinic.venv) in clinic.run(clinic.venv / "bin/pip", "--version").stdout
    assert "prompt = mine" in (clinic.venv / "pyvenv.cfg").read_text()


def test_a_link_to_the_venv_stays_a_link(clinic):
    clinic.wrong_torch()
    (clinic.folder / ".venv").symlink_to("venv")
    clinic.doctor("fix", "--yes")
    assert (clinic.folder / ".venv").is_symlink()
    assert clinic.loads()


@pytest.mark.parametrize(
    ("code", "torch", "said"),
    [("raise RuntimeError('boom')\n", "2.6.0", "boom"), ("", "2.5.0", "torch-abi-mismatch")],
)
def test_a_venv_that_fails_its_verification_is_not_swapped_in(clinic, code, torch, said):
    clinic.index.add(clinic.bench.torch("2.5.0"), clinic.bench.vllm("0.8.3", torch, code=code))
    clinic.healthy()
    before = fingerprint(clinic.venv)
    assert said in clinic.fix("--vllm", "0.8.3", "--yes", expect=2).words
    assert fingerprint(clinic.venv) == before
    assert not clinic.store.exists()


def test_rollbacks_go_back_one_fix_at_a_time(clinic):
    clinic.fix("--vllm", "0.8.5", "--yes")
    first = fingerprint(clinic.venv)
    clinic.fix("--vllm", "0.9.2", "--yes")
    clinic.fix("--rollback", "--dry-run")
    assert clinic.versions()["vllm"] == "0.9.2"
    clinic.fix("--rollback")
    assert fingerprint(clinic.venv) == first
    clinic.fix("--rollback")
    assert not clinic.venv.exists()
    assert fingerprint(clinic.store / "undone-2") == first


def test_a_rollback_needs_the_old_venv_and_the_one_that_fix_built(clinic):
    clinic.wrong_torch()
    clinic.fix("--yes")
    clinic.venv.rename(clinic.folder / "built")
    clinic.healthy()
    assert "no longer the venv" in clinic.fix("--rollback", expect=2).words
    shutil.rmtree(clinic.store / "previous-1")
    assert "no longer at" in clinic.fix("--rollback", expect=2).words
    assert clinic.loads()


def test_on_another_python_pure_packages_are_copied_and_compiled_ones_fetched(clinic):
    own = "{}.{}".format(*sys.version_info)
    others = [f"3.{minor}" for minor in range(9, 15) if f"3.{minor}" != own]
    other = next(Pythons(Uv(read_sources(os.environ, "/")), None).among(others, ""))
    if other.path is None:
        pytest.skip("there is no second Python")
    pure, old_tag = (
        clinic.bench.pure,
        "cp{0}-cp{0}-linux_x86_64".format(other.version.replace(".", "")),
    )
    clinic.index.add(pure("speedy", "1", tag=old_tag), pure("speedy", "1", tag=THIS_PYTHON))
    clinic.uv("venv", "--python", other.path, clinic.venv)
    clinic.install("cowsay==1.0", "speedy", pure("homemade", "1", tag=old_tag))
    words = clinic.fix("--vllm=0.8.5", f"--python-version={own}", "--yes").words
    assert f"homemade 1 does not fit: it cannot be copied to Python {own}" in words
    assert THIS_PYTHON in next(clinic.site.glob("speedy-*/WHEEL")).read_text()
    assert clinic.run(clinic.venv / "bin/cowsay").stdout == f"{clinic.venv}\n"


def test_what_triton_imports_without_saying_so_is_found_and_locked(clinic):
    # Triton needs the headers, which this machine may lack.
    (clinic.folder / "Python.h").touch()
    clinic.env["CPATH"] = clinic.folder
    pure, index = clinic.bench.pure, clinic.index
    index.add(pure("triton", "3.2.0"), pure("triton", "3.3.0"), pure("setuptools", "80.0"))
    for version, triton in (("0.7.3", "3.2.0"), ("0.8.3", "3.3.0"), ("0.8.4", "3.2.0")):
        wheel = clinic.bench.vllm(version, "2.6.0", requires=[f"triton=={triton}"])
        index.add(wheel, date="2025-04-15")
    for version, graded in (("0.7.3", "warning"), ("0.8.3", None), ("0.8.4", "error")):
        clinic.install(f"vllm=={version}", "transformers==4.51.3")
        report = clinic.check()
        assert report.graded == [f"{graded} requirement-conflict"] * bool(graded)
        locked = clinic.doctor("lock", f"--vllm={version}").stdout
        assert ("setuptools==80.0 " in locked) == bool(graded)
    assert "triton 3.2.0 requires setuptools, though" in report.words
    clinic.fix("--yes")
    assert (clinic.versions()["setuptools"], clinic.check().findings) == ("80.0", [])
