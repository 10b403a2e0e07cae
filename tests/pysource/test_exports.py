"""What a module is read to have, against importing it."""

import importlib
import sys

import pytest

from doctor.pysource.classes import keywords
from doctor.pysource.exports import has_name
from doctor.pysource.source import Package

HELPER = "__all__ = ['listed']\nlisted = unlisted = 1\n"
MODULES = {
    "plain": "import os.path\nclass A: ...\ndef b(): ...\nc, (d, *e) = 1, (2, 3)\nf: int\n",
    "typing": "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from os import a\n"
    "else:\n    b = 1\nif not TYPE_CHECKING:\n    c = 1\nelse:\n    d = 1\n",
    "main": "if __name__ == '__main__':\n    a = 1\n",
    "blocks": "try:\n    a = 1\nfinally:\n    b = 1\nfor c in [1]:\n    d = 1\n"
    "with open(__file__) as e:\n    f = 1\n",
    "local": "def b():\n    global a\n    a = c = 1\nb()\nclass A:\n    d = 1\n",
    "star": "from .helper import *\n",
    "star_of_all_public": "from .plain import *\n",
    "table": "T = {'a': 1}\ndef __getattr__(name):\n    if name in T:\n        return T[name]\n"
    "    raise AttributeError(name)\n",
    "compared": "def __getattr__(n):\n    if n == 'a' or n in ('b', 'c'):\n        return 1\n"
    "    raise AttributeError(n)\n",
    "docstring": '"""a and b"""\n# c\n',
}
NAMES = ["A", "a", "b", "c", "d", "e", "f", "os", "path", "listed", "unlisted"]


@pytest.fixture
def package(tmp_path, monkeypatch):
    def write(**modules):
        (tmp_path / "sample").mkdir()
        for name, text in {"__init__": "", "helper": HELPER, **modules}.items():
            (tmp_path / f"sample/{name}.py").write_text(text)
        return Package(str(tmp_path / "sample"))

    monkeypatch.syspath_prepend(tmp_path)
    yield write
    for name in [name for name in sys.modules if name.split(".")[0] == "sample"]:
        del sys.modules[name]


@pytest.mark.parametrize("name", MODULES)
def test_a_module_has_the_names_that_importing_it_gives(package, name):
    read = package(**MODULES).module(f"sample.{name}")
    real = importlib.import_module(f"sample.{name}")
    assert {n: has_name(read, n) for n in NAMES} == {n: hasattr(real, n) for n in NAMES}


@pytest.mark.parametrize(
    "text",
    [
        "from os import *\n",
        "def __getattr__(name):\n    return 1\n",
        "def __getattr__(name):\n    if name.startswith('a'): return 1\n    raise AttributeError\n",
        "globals().update(vars(object))\n",
        "b = (a\n",
    ],
)
def test_names_that_only_running_would_show_are_not_ruled_out(package, text):
    assert has_name(package(it=text).module("sample.it"), "a") is None


CLASSES = """
import msgspec
from dataclasses import dataclass
from typing import ClassVar, overload

@dataclass
class Base:
    a: int = 0
    b: ClassVar[int] = 0

@dataclass
class Child(Base):
    c: int = 0

class Fast(msgspec.Struct):
    a: int = 0

class Front:
    def __init__(self, b=0, *, d=0, **kwargs):
        kwargs.pop("e", None)
        Child(**kwargs)

class Heir(Front): ...

class Overloaded:
    @overload
    def __init__(self, a): ...
    def __init__(self, b=0): ...

class Anything:
    def __init__(self, **kwargs): ...
"""


@pytest.mark.parametrize("name", ["Base", "Child", "Fast", "Front", "Heir", "Overloaded"])
def test_a_class_takes_the_keywords_that_calling_it_shows(package, name):
    read = keywords(package(it=CLASSES).module("sample.it").find(name))

    def takes(keyword):
        try:
            getattr(importlib.import_module("sample.it"), name)(**{keyword: 1})
        except TypeError:
            return False
        return True

    assert read == set(filter(takes, "abcdef"))


def test_a_class_that_takes_any_keyword_refuses_none(package):
    assert keywords(package(it=CLASSES).module("sample.it").find("Anything")) is None
