"""What the user's settings for uv may and may not change, with the real uv."""

import sys

import pytest

from doctor.repair.locks.resolver import Platform, Resolver
from doctor.repair.locks.sources import read_sources
from doctor.repair.locks.uv import Uv
from tests.support.wheels import wheel

WHEELS = 'no-index = true\nfind-links = ["wheels"]\n'


@pytest.fixture
def uv_in(tmp_path, monkeypatch):
    """uv, in a folder below a settings file that names the wheels by a relative path."""
    wheel(tmp_path / "wheels", "a", "1", requires=["b"])
    for version in ("1", "2", "3rc1"):
        wheel(tmp_path / "wheels", "b", version)
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")

    def make(text, file="uv.toml", **variables):
        (tmp_path / file).write_text(text)
        return Uv(read_sources({"HOME": str(tmp_path), **variables}, str(tmp_path / "below")))

    return make


def resolved(uv):
    packages = Resolver(uv, Platform("3.11", "x86_64", (2, 28))).packages(["a"])
    return {name: package.version for name, package in packages.items()}


@pytest.mark.parametrize(
    "setting",
    [
        "",
        'resolution = "lowest"',
        'prerelease = "allow"',
        "no-binary = true",
        'override-dependencies = ["b==1"]',
        'constraint-dependencies = ["b==1"]',
        'exclude-dependencies = ["b"]',
        "pip.no-deps = true",
        'pip.no-emit-package = ["b"]',
    ],
)
@pytest.mark.parametrize(
    ("file", "start"), [("uv.toml", ""), ("pyproject.toml", "[tool.uv]\npackage = false\n")]
)
def test_no_setting_changes_a_lock(uv_in, file, start, setting):
    assert resolved(uv_in(start + WHEELS + setting, file)) == {"a": "1", "b": "2"}


@pytest.mark.parametrize("variable", ["UV_PRERELEASE=allow", "UV_BUILD_CONSTRAINT=/nonexistent"])
def test_no_variable_changes_a_lock(uv_in, variable):
    assert resolved(uv_in(WHEELS, **dict([variable.split("=")]))) == {"a": "1", "b": "2"}


@pytest.mark.parametrize(
    "setting", ['pip.target = "other"', 'pip.prefix = "other"', 'link-mode = "symlink"']
)
def test_packages_land_in_the_venv_as_files_with_their_installers_name(uv_in, setting, tmp_path):
    uv, venv = uv_in(WHEELS + setting, UV_NO_INSTALLER_METADATA="1"), tmp_path / "venv"
    uv.ask("make it", "venv", "--no-project", f"--python={sys.executable}", str(venv))
    uv.ask("fill it", "pip", "sync", "-", f"--python={venv}", stdin="b==2")
    (installer,) = venv.glob("lib/*/site-packages/b-2.dist-info/INSTALLER")
    assert not installer.with_name("METADATA").is_symlink()


def test_files_are_merged_as_uv_merges_them(tmp_path):
    for folder in ("project", "user/uv", "first/uv", "second/uv"):
        (tmp_path / folder).mkdir(parents=True)
        address = f"https://{folder.partition('/')[0]}.example"
        (tmp_path / folder / "uv.toml").write_text(f'extra-index-url = ["{address}"]')
    env = {
        "XDG_CONFIG_HOME": f"{tmp_path}/user",
        "XDG_CONFIG_DIRS": f"{tmp_path}/first:{tmp_path}/second",
        "UV_FIND_LINKS": "https://a.example,https://b.example",
    }

    def hosts(**more):
        indexes = read_sources(env | more, f"{tmp_path}/project").indexes()
        return [index.removeprefix("https://").removesuffix(".example") for index in indexes]

    assert hosts() == ["a", "b", "project", "user", "first"]
    assert hosts(UV_NO_SYSTEM_CONFIG="1") == ["a", "b", "project", "user"]
