"""Searching source for a piece of code."""

import pytest

from doctor.data.code_pattern import CodePattern
from doctor.data.launch_traits import LAUNCH_TRAITS
from doctor.data.source_traits import SOURCE_TRAITS
from doctor.pysource.search import contains, search
from doctor.pysource.source import Package

TRAITS = LAUNCH_TRAITS | SOURCE_TRAITS
HYBRID = "def f():\n if kind == 'hybrid': return True"


@pytest.fixture
def package(tmp_path):
    def write(**modules):
        for name, source in modules.items():
            (tmp_path / f"{name}.py").write_text(source)
        return Package(str(tmp_path))

    return write


@pytest.mark.parametrize(
    ("code", "source", "found"),
    [
        ("return int(n)", "def f():\n    return int(  # a number\n        n,\n    )", True),
        ("return int(n)", "def f():\n    # return int(n)\n    return n", False),
        ("return int(n)", 'def f():\n    "Used to return int(n)."', False),
        ("return int(n)", "def f():\n    return int(n_gpus)", False),
        ("return int(n)", "def f():\n    print(int(n))\n    return n", False),
        ("self.n = min()", "self.n = min(a, b)", True),
        ("self.n = min()", "self.n = max(min(a), b)", False),
        ("def f(): ...", "class A:\n    def f(self, a) -> int:\n        return a", True),
        ("def f(): ...", "def g():\n    f()", False),
        ("triton.jit", "@triton.jit\ndef kernel():\n    pass", True),
        ("A: bool = True", "A: bool = False\nB: bool = True", False),
        ("A: ...", "A: bool | None = None", True),
        ("... if a else None", "x = (\n    f(1)\n    if a else None)", True),
        ("... if a else None", "x = None if a else 1", False),
        ("'--config' in args", '"--config" in args', True),
        ("'--config' in args", '"--config=" in args', False),
        ("'*is not supported*'", 'raise E("It is not "\n    "supported here")', True),
        ("'Free*less than*'", 'raise E(f"Free {a} GiB "\n    f"is less than {b}")', True),
        ("'*is not supported*'", "# It is not supported.", False),
        (HYBRID, "def f():\n if a:\n  if kind == 'hybrid':\n   log()\n   return True", True),
        (HYBRID, "def f():\n if kind == 'hybrid':\n  return False\n return True", False),
    ],
)
def test_code_is_matched_by_its_syntax(package, code, source, found):
    assert contains(package(a=source), CodePattern(("pkg.a",), code)) is found


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("import os, audio", True),
        ("try:\n    import audio\nexcept ImportError:\n    pass", True),
        ("if TYPE_CHECKING:\n    import audio", False),
        ("def load():\n    import audio", False),
    ],
)
def test_a_top_level_pattern_counts_only_where_importing_runs_it(package, source, found):
    pattern = CodePattern(("pkg.a",), "import audio", top_level=True)
    assert contains(package(a=source), pattern) is found


def test_a_module_that_does_not_parse_gives_no_answer(package):
    patterns = {
        "unknown": CodePattern(("pkg.newer", "pkg.missing"), "x = 1"),
        "elsewhere too": CodePattern(("pkg.newer", "pkg.plain"), "x = 1"),
        "never named": CodePattern(("pkg.newer", "pkg.missing"), "y = 1"),
    }
    source = package(newer="x = 1\ndef f() from the future: pass", plain="x = 1")
    assert search(source, patterns) == {"elsewhere too": True, "never named": False}


@pytest.mark.parametrize("trait", TRAITS)
def test_every_trait_is_found_as_code_and_not_as_a_comment(package, trait):
    pattern = TRAITS[trait]
    source = package(code=pattern.code, comment="# " + pattern.code.replace("\n", "\n# "))
    assert contains(source, pattern._replace(modules=("pkg.code",))) is True
    assert contains(source, pattern._replace(modules=("pkg.comment",))) is False
