"""Remedies, pasted into a shell and carried out by the real uv from local wheels."""

import zipfile

import pytest

from tests.support.running import DOCTOR, doctor, run


@pytest.fixture
def paste(stack, tmp_path):
    wheels = tmp_path / "wheels"
    wheels.mkdir()
    for version in ("4.45.0", "4.51.3", "5.1.0"):
        info = f"transformers-{version}.dist-info"
        files = {
            "transformers/__init__.py": "pass\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: transformers\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
        with zipfile.ZipFile(wheels / f"transformers-{version}-py3-none-any.whl", "w") as wheel:
            for name, text in files.items():
                wheel.writestr(name, text)
    config = stack.write(tmp_path / "uv.toml", f'no-index = true\nfind-links = ["{wheels}"]\n')
    env = {"UV_CONFIG_FILE": config, "UV_CACHE_DIR": tmp_path / "cache", "UV_OFFLINE": "1"}

    def into_a_shell(script):
        result = run(["bash", "-ec", script], env=env)
        assert result.returncode == 0, result.stderr

    return into_a_shell


@pytest.mark.parametrize("version", ["4.45.0", "5.0.0"])
def test_a_package_remedy_mends_and_can_be_undone(drifting, version):
    drifting.index.add(drifting.wheels.pure("transformers", "4.45.0"))
    drifting.healthy()
    drifting.install(f"transformers=={version}")
    before, path = drifting.check(), {"PATH": f"{DOCTOR.parent}:/usr/bin:/bin"}
    assert before.roots[0].startswith("transformers-too")
    drifting.run("bash", "-ec", f"{before.commands} --yes", env=path).check_returncode()
    after = drifting.check()
    assert (after.findings, after.json["subject"]["transformers"]) == ([], "4.57.6")
    drifting.run("bash", "-ec", before.first["remedy"]["undo"][0], env=path).check_returncode()
    assert drifting.check().findings == before.findings


@pytest.mark.parametrize("damage", ["duplicate", "metadata", "files"])
def test_the_text_reports_commands_mend_a_broken_install(stack, paste, damage):
    if damage == "duplicate":
        stack.package("transformers", "4.45.0")
    elif damage == "metadata":
        (stack.site / "transformers-4.51.3.dist-info/METADATA").write_text("")
    else:
        (stack.site / "transformers/__init__.py").unlink()
    assert "broken-install" in stack.check().roots
    fix = doctor("--python", stack.root).stdout.partition("Fix: Reinstall")[2]
    paste(fix.partition("\n")[2].partition("  Evidence:")[0])
    assert stack.check().findings == []
