"""`fix` on real vLLM installs, with the real index."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.real import OWN, built, site
from tests.support.repair_harness import (
    SERVICE_GID,
    SERVICE_UID,
    as_service_user,
    fingerprint,
    python_for_the_service,
)
from tests.support.running import DOCTOR, ROOT, check, doctor, run

CLASSES = {
    "cu121": ["3090-r530", "a100-r535", "v100", "t4", "2xa10", "4xh20", "8xh100"],
    "cu128": ["rtx5090-r570", "rtx5090", "8xh100"],
    "cu130": ["rtx5090", "8xh100"],
}
MOE_CONFIG = "model_executor/layers/fused_moe/configs/E=8,N=14336,device_name=NVIDIA_A10.json"
LARGE = 20 << 20
TOKENIZER = """
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast
from vllm.transformers_utils.tokenizer import get_tokenizer
words = Tokenizer(models.WordLevel({"hello": 0, "?": 1}, "?"))
PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained("words")
print(get_tokenizer("words").encode("hello"))
"""


@pytest.fixture
def beside():
    """On the disk of the built environments, where hard links cost nothing."""
    with tempfile.TemporaryDirectory(dir=os.environ["VLLM_DOCTOR_ENVS"]) as folder:
        yield Path(folder).absolute()


def copy_of(name, folder):
    return Path(shutil.copytree(built(name), folder / name, symlinks=True, copy_function=os.link))


def fix(venv, *arguments, **how):
    result = doctor("fix", "--python", venv, "--yes", *arguments, env=OWN, **how)
    assert result.returncode == 0, result.stdout + result.stderr


def python(venv, program, **how):
    return run([venv / "bin/python", "-B", "-c", program], env=OWN, **how)


@pytest.fixture
def reachable():
    """A folder that every user can reach, which one in root's home is not."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def copy_for_the_service(name, venv):
    """Copy a venv for the service's user and group alone, on a Python that they may run.

    To save space, the largest files are hard links. They stay root's, as uv's cache shares them.
    """

    def link_or_copy(source, destination):
        with suppress(OSError):
            if os.path.getsize(source) > LARGE:
                return os.link(source, destination)
        return shutil.copy2(source, destination)

    interpreter = python_for_the_service(site(name).parent.name.removeprefix("python"))
    shutil.copytree(built(name), venv, symlinks=True, copy_function=link_or_copy)
    (venv / "bin/python").unlink()
    (venv / "bin/python").symlink_to(interpreter)
    settings = (venv / "pyvenv.cfg").read_text()
    (venv / "pyvenv.cfg").write_text(re.sub("home = .*", f"home = {interpreter.parent}", settings))
    activate = venv / "bin/activate"
    activate.write_text(activate.read_text().replace(str(built(name)), str(venv)))
    for path in (venv, *venv.rglob("*")):
        if path.is_dir() or path.lstat().st_nlink == 1:
            os.lchown(path, SERVICE_UID, SERVICE_GID)
            if not path.is_symlink():
                path.chmod(path.stat().st_mode & ~0o007)
    return venv


def not_the_services(venv):
    owners = {path: (path.lstat().st_uid, path.lstat().st_gid) for path in venv.rglob("*")}
    return {path for path, owner in owners.items() if owner != (SERVICE_UID, SERVICE_GID)}


def readable_driver(folder):
    """The simulated driver, in a folder that every user may read."""
    (driver,) = run(["printenv", "LD_LIBRARY_PATH"]).stdout.split()
    copy = shutil.copytree(driver, folder / "driver")
    copy.chmod(0o755)
    return {"LD_LIBRARY_PATH": copy}


def test_wrong_torch(beside):
    venv = copy_of("wrong-torch", beside)
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "--python", venv, "cowsay"], check=True)
    before = fingerprint(venv, contents=False)
    assert check("--python", venv).roots == ["torch-abi-mismatch"]
    fix(venv)
    assert check("--python", venv).verdict == "healthy"
    assert python(venv, "import cowsay, torch, vllm._C").returncode == 0
    fix(venv, "--rollback")
    assert fingerprint(venv, contents=False) == before


def test_the_wrong_torch_of_a_service(reachable):
    venv = copy_for_the_service("wrong-torch", reachable / "venv")
    vllm = next(venv.glob("lib/*/site-packages/vllm"))
    (vllm / MOE_CONFIG).write_text('{"1": {"BLOCK_SIZE_M": 16}}')
    os.chown(vllm / MOE_CONFIG, SERVICE_UID, SERVICE_GID)
    with open(vllm / "envs.py", "a") as source:
        source.write("PATCHED = True\n")
    env, linked = {**OWN, **readable_driver(reachable)}, not_the_services(venv)

    script = 'umask 077; exec "$0" fix --python "$1" --yes'
    result = run(["sh", "-c", script, DOCTOR, venv], env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    plan, _, outcome = " ".join(result.stdout.split()).partition("Done:")
    assert f"Own files vllm/{MOE_CONFIG} are copied" in plan
    assert "Not carried vllm/envs.py: changed since vllm was installed" in plan
    assert plan.count("Not carried") == 1
    assert f"loading its extension, as user {SERVICE_UID}" in outcome
    program = f"import torch, vllm._C; print(open(vllm.__path__[0] + '/{MOE_CONFIG}').read())"
    imported = run(as_service_user(venv / "bin/python", "-B", "-c", program), env=env)
    assert "BLOCK_SIZE_M" in imported.stdout, imported.stderr
    assert not_the_services(venv) <= linked
    assert SERVICE_UID not in {path.lstat().st_uid for path in built("wrong-torch").rglob("*")}


def test_drifted(beside):
    venv = copy_of("drifted", beside)
    (torch,) = venv.glob("lib/*/site-packages/torch-*.dist-info/RECORD")
    files = sorted(row for row in torch.read_text().splitlines() if row.startswith("torch/"))
    assert "all_special_tokens_extended" in python(venv, TOKENIZER, cwd=beside).stderr
    fix(venv)
    assert python(venv, TOKENIZER, cwd=beside).stdout.endswith("[0]\n")
    assert sorted(r for r in torch.read_text().splitlines() if r.startswith("torch/")) == files


@pytest.mark.skipif(not os.environ.get("VLLM_DOCTOR_TARGETS"), reason="each is 10 GB")
@pytest.mark.parametrize("target", CLASSES)
def test_a_target_runs_on_its_class(beside, target):
    venv, rigs = beside / target, CLASSES[target]
    fix(venv, "--target", target, rig=rigs[0])
    for rig in rigs:
        found = check("--python", venv, "--ignore=toolkit-mismatch", rig=rig)
        assert (found.verdict, found.roots) == ("healthy", []), rig
    extension = "_C_stable_libtorch" if target == "cu130" else "_C"
    program = f"import torch, triton, vllm.{extension}"
    assert python(venv, program, rig=rigs[0]).returncode == 0
    usage = run([venv / "bin/vllm", "serve", "--help"], env=OWN, rig=rigs[0])
    assert usage.returncode == 0, usage.stderr


def test_install_sh_ends_in_a_working_venv(beside):
    built("healthy")
    env = {**OWN, "VLLM_DOCTOR_HOME": beside / "home", "VLLM_DOCTOR_BIN": beside / "bin"}
    (tools := beside / "tools").mkdir()
    (tools / "python3").symlink_to(Path(sys._base_executable).resolve())
    (tools / "uv").symlink_to(find_uv_bin())
    env["PATH"] = f"{tools}:/usr/bin:/bin"
    result = run([ROOT / "install.sh", "--target", "cu121"], env=env, cwd=beside, stdin="")
    assert result.returncode == 0, result.stdout + result.stderr
    assert python(beside / ".venv", "import torch, vllm._C").returncode == 0


@pytest.mark.parametrize(
    ("package", "old", "says"),
    [
        # vLLM's metadata allows any msgspec, and no rule knows that 0.10 lacks `field`.
        ("msgspec", "0.10.1", "Culprit msgspec 0.10.1"),
        # uv does not look at what an extra of fastapi requires.
        ("email-validator", "1.3.0", "Mends requirement-conflict"),
    ],
)
def test_an_old_package_that_kills_vllm_is_moved_alone(beside, package, old, says):
    venv = copy_of("healthy", beside)
    for command in (["install", f"{package}=={old}"], ["check"]):
        subprocess.run([find_uv_bin(), "pip", *command, f"--python={venv}"], check=True)
    assert check("--python", venv).status == 0
    assert python(venv, "import vllm.entrypoints.openai.api_server").returncode
    done = doctor("fix", "--python", venv, "--yes", env=OWN)
    words = " ".join(done.stdout.split())
    assert done.returncode == 0, done.stdout + done.stderr
    assert says in words
    assert re.findall(r"Change (\d+) (\S+) (\S+) ->", words) == [("1", package, old)]
    assert "a rehearsal started its server" in words
    assert "no kernel was launched" in words
