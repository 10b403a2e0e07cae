"""The import path and where `import vllm` lands, against the interpreter's own answers."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from doctor.collect.gather import gather
from doctor.collect.runtime.context import Context
from tests.support import running
from tests.support.fake_venv import FakeVenv

BASE_ENV = {"PATH": "/usr/bin:/bin", "HOME": "/nonexistent"}
WHERE = "import vllm; print(list(getattr(vllm, '__path__', [])or [vllm.__file__])[0])"


def examine(python, cwd="/", **env):
    env = {**BASE_ENV, **{name: str(value) for name, value in env.items()}}
    return gather(str(python), Context(str(cwd), env))


def real_path(python, **env):
    program = "import sys, json; print(json.dumps([p.replace('//', '/') for p in sys.path[1:]]))"
    path = json.loads(running.run([python, "-B", "-c", program], rig=None, env=env).stdout)
    # conda-forge's Python 3.15 lists this folder before there is one.
    return tuple(p for p in path if not p.endswith("/lib/python/site-packages") or Path(p).exists())


def landings(venv, cwd, **env):
    """Where the command and a subprocess land, once the real interpreter has agreed."""
    imports = examine(venv.python, cwd, **env).vllm_imports.require()
    script = venv.root / "bin/where"
    script.write_text(WHERE)
    venv.write("where_module.py", WHERE)
    for landing, how in ((imports.command, [script]), (imports.subprocess, ["-m", "where_module"])):
        real = running.run([venv.python, "-B", *how], rig=None, cwd=cwd, env=env).stdout.strip()
        assert (landing.path if landing else "") == real
    return imports


def checkout(folder):
    (folder / "vllm/platforms").mkdir(parents=True)
    (folder / "vllm/__init__.py").write_text("")
    (folder / "vllm/platforms/cuda.py").write_text("import vllm._C\n")
    return folder


def make_editable(stack, source):
    """As setuptools does it: a .pth file that appends a finder."""
    shutil.move(stack.site / "vllm", source / "vllm")
    stack.write(
        "__editable___vllm_0_8_5_finder.py",
        f"import sys, importlib.util as u\nMAPPING: dict = {{'vllm': {str(source / 'vllm')!r}}}\n"
        "class Finder:\n"
        "    def find_spec(name, path=None, target=None):\n"
        "        if name in MAPPING:\n"
        "            return u.spec_from_file_location(name, MAPPING[name] + '/__init__.py')\n"
        "def install(): sys.meta_path.append(Finder)\n",
    )
    finder = "__editable___vllm_0_8_5_finder"
    stack.write("__editable__.vllm-0.8.5.pth", f"import {finder}; {finder}.install()\n")
    info = stack.record("vllm", "0.8.5", requires=["torch==2.6.0"])
    origin = {"url": source.as_uri(), "dir_info": {"editable": True}}
    stack.write(info / "direct_url.json", json.dumps(origin))


def other_pythons():
    """Every CPython from 3.8 on that this machine has in the usual places."""
    places = [
        *Path("/usr/bin").glob("python3.*"),
        *Path.home().glob(".pyenv/versions/3.*/bin/python"),
    ]
    usable = "import sys; sys.exit(sys.version_info < (3, 8))"
    return [
        str(path)
        for path in sorted(places)
        if "config" not in path.name and not running.run([path, "-c", usable], rig=None).returncode
    ]


@pytest.mark.parametrize("python", other_pythons() or [sys._base_executable])
def test_any_interpreter_with_a_user_site_and_pythonpath(python, tmp_path):
    env = {"PYTHONUSERBASE": tmp_path / "user", "PYTHONPATH": f"{tmp_path}/a:{tmp_path}/a:rel:"}
    ask = [python, "-c", "import site; print(site.getusersitepackages())"]
    user_site = Path(running.run(ask, rig=None, env=env).stdout.strip())
    (user_site / "extra").mkdir(parents=True)
    (user_site / "x.pth").write_text("extra\n")
    interpreter = examine(python, **env).interpreter.require()
    assert interpreter.import_path == real_path(python, **env)
    assert (interpreter.kind, interpreter.user_site) == ("system", str(user_site))
    off = {**env, "PYTHONNOUSERSITE": "1"}
    assert examine(python, **off).interpreter.require().import_path == real_path(python, **off)


@pytest.mark.parametrize("system_site_packages", [False, True])
def test_a_venv_with_pth_files(tmp_path, system_site_packages):
    venv = FakeVenv(tmp_path, system_site_packages=system_site_packages)
    for name in "abc":
        (tmp_path / name).mkdir()
    venv.write("2.pth", f"# {tmp_path}/c\n\n{tmp_path}/a  \r\n/missing\nimport os\n")
    venv.write("3.pth", f"  {tmp_path}/c\n")
    venv.write("1.pth", "../../../../b\n")
    interpreter = examine(venv.python).interpreter.require()
    assert interpreter.import_path == real_path(venv.python)
    assert interpreter.kind == "venv"
    assert f"{venv.site}/2.pth" in interpreter.unrun_hooks


def test_none_of_the_examined_code_runs_and_nothing_is_written(stack, tmp_path):
    trap = f"import os; os.mkdir({str(tmp_path / 'ran')!r})\n"
    for name in ("trap.pth", "sitecustomize.py", "usercustomize.py", "torch/__init__.py"):
        stack.write(name, trap)
    for name in ("os.py", "site.py", "psutil.py", "msgspec.py", "typing_extensions.py"):
        stack.write(tmp_path / "here" / name, trap)
    (tmp_path / "path").mkdir()
    for name in ("psutil.py", "msgspec.py", "typing_extensions.py", "pynvml.py"):
        stack.write(tmp_path / "path" / name, trap)

    def listing():
        return {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("*")}

    before = listing()
    report = stack.check(cwd=tmp_path / "here", env={"PYTHONPATH": tmp_path / "path"})
    assert report.verdict == "healthy"
    assert listing() == before


def test_a_checkout_in_the_working_directory_hides_vllm_from_subprocesses(stack, tmp_path):
    here = checkout(tmp_path / "src")
    imports = landings(stack, here)
    assert imports.command.path == imports.installed != imports.subprocess.path
    report = stack.check(cwd=here)
    assert (report.status, report.roots) == (1, ["source-shadowing"])
    assert f"{here}/vllm" in report.words
    assert f"{stack.site}/vllm" in report.words
    assert stack.check(cwd=report.commands.removeprefix("cd ")).findings == []


def test_pythonsafepath_helps_from_python_3_11(stack, tmp_path):
    imports = landings(stack, checkout(tmp_path / "src"), PYTHONSAFEPATH="1")
    assert (imports.subprocess.path == imports.installed) is (sys.version_info >= (3, 11))


def test_a_checkout_on_pythonpath_hides_it_from_both(stack, tmp_path):
    env = {"PYTHONPATH": f"/opt/tools:{checkout(tmp_path / 'src')}/"}
    assert landings(stack, "/", **env).command.via == "PYTHONPATH"
    report = stack.check(env=env)
    assert report.roots == ["source-shadowing"]
    assert report.first["remedy"]["env"] == {"PYTHONPATH": "/opt/tools"}


def test_a_built_checkout_on_pythonpath_is_only_noted(stack, tmp_path):
    shutil.copytree(stack.site / "vllm", tmp_path / "src/vllm")
    assert stack.check("--strict", env={"PYTHONPATH": tmp_path / "src"}).status == 0


def test_a_script_named_vllm(stack, tmp_path):
    (tmp_path / "vllm.py").write_text("")
    assert landings(stack, tmp_path).subprocess.kind == "module"
    assert stack.check(cwd=tmp_path).roots == ["source-shadowing"]


def test_a_zip_on_the_path(stack, tmp_path):
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("vllm/__init__.py", "")
    assert landings(stack, "/", PYTHONPATH=tmp_path / "code.zip").command.via == "PYTHONPATH"


def test_a_plain_folder_named_vllm_loses_to_an_installed_package(stack, tmp_path):
    checkout(tmp_path / "vllm")
    assert landings(stack, tmp_path).subprocess.path == f"{stack.site}/vllm"
    assert stack.check(cwd=tmp_path).findings == []


def test_an_editable_install_is_healthy_in_its_checkout_but_not_above_it(stack, tmp_path):
    source = tmp_path / "code/vllm"
    source.mkdir(parents=True)
    make_editable(stack, source)
    assert landings(stack, "/").command.via == "editable"
    assert stack.check(cwd=source).findings == []
    assert landings(stack, source.parent).subprocess.kind == "namespace"
    assert stack.check(cwd=source.parent).roots == ["source-shadowing"]


def test_an_editable_install_that_is_unbuilt_or_gone(stack, tmp_path):
    (source := tmp_path / "src").mkdir()
    make_editable(stack, source)
    (source / "vllm/_C.abi3.so").unlink()
    report = stack.check()
    assert report.roots == ["extension-missing"]
    assert report.commands.endswith(f"-e {source}")
    shutil.rmtree(source)
    assert stack.check().roots == ["broken-install"]


def test_a_good_package_behind_pythonpath_is_uncovered_not_reinstalled(stack, tmp_path):
    stack.package("transformers", "4.40.0", site=tmp_path / "other")
    report = stack.check(env={"PYTHONPATH": tmp_path / "other"})
    assert report.roots == ["transformers-too-old"]
    assert (report.commands, report.first["remedy"]["env"]) == ("", {"PYTHONPATH": ""})
