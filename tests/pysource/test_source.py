"""Looking names up in source: found, absent or unknown."""

import ast

import pytest

from doctor.collect.capabilities.parser import read_parser
from doctor.collect.capabilities.support import read_support
from doctor.pysource.source import Package
from doctor.pysource.syntax import literal, parse
from doctor.snapshot.fact import NotKnown
from tests.support.tiny_source import write_source

UNPARSABLE = "def f() from the future:\n    pass\n"
OTHER_FILES = {
    "inner.py": "X = 1\n",
    "empty.py": "",
    "newer.py": UNPARSABLE,
    "cycle.py": "from pkg import *\n",
    "_C.abi3.so": "",
    "namespace/leaf.py": "from ..inner import X\n",
}


@pytest.fixture
def package(tmp_path):
    def write(source=""):
        (tmp_path / "namespace").mkdir()
        for name, text in {"__init__.py": source, **OTHER_FILES}.items():
            (tmp_path / name).write_text(text)
        return Package(str(tmp_path))

    return write


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("async def X(): pass", None),
        ("@decorated\nclass X: pass", None),
        ("import os.path as X", None),
        ("import X.inner", None),
        ("from . import inner as X", None),
        ("from .inner import X as Y\nfrom pkg import Y as X", "1"),
        ("from .inner import *\nfrom os import *", "1"),
        ("from .namespace.leaf import X", "1"),
        ("if sys.version_info >= (3, 12):\n    X = 2", "2"),
        ("if TYPE_CHECKING:\n    from .inner import X\ndef __getattr__(name): pass", "1"),
        ("if TYPE_CHECKING:\n    from .inner import X\nelse:\n    X = 2", "2"),
        ("W, X = 1, 2", "2"),
        ("W, (X, *Y) = pairs()", None),
        ("W = X = 2", "2"),
        ("X = 1\nX: int = 2", "2"),
        ("try:\n    from .inner import X\nexcept ImportError:\n    X = 2", "1"),
        ("try:\n    from .gone import X\nexcept ImportError:\n    X = 2", "2"),
        ("with suppress(ImportError):\n    from .inner import X", "1"),
    ],
)
def test_a_name_is_found(package, source, value):
    found = package(source).module("pkg").lookup("X").require()
    assert (found.value and ast.unparse(found.value)) == value


@pytest.mark.parametrize(
    ("source", "state"),
    [
        ("", "absent"),
        ('"""\nX = 1\n"""\n# X = 1', "absent"),
        ("def f():\n    X = 1\nclass C:\n    X = 1", "absent"),
        ("from .inner import X as Y", "absent"),
        ("from .gone import X", "absent"),
        ("from .cycle import *", "absent"),
        ("from other import X", "unknown"),
        ("from other import *", "unknown"),
        ("from .newer import X", "unknown"),
        ("from ._C import X", "unknown"),
        ("def __getattr__(name): pass", "unknown"),
        (f"X = 1\n{UNPARSABLE}", "unknown"),
    ],
)
def test_a_name_that_is_not_found(package, source, state):
    assert package(source).module("pkg").lookup("X").state == state


def test_a_missing_module_is_not_an_empty_one(package):
    source = package()
    names = ("empty", "namespace", "gone", "newer", "_C")
    states = [source.module(f"pkg.{name}").tree.state for name in names]
    assert states == ["known", "known", "absent", "unknown", "unknown"]
    assert source.unparsed == ["pkg.newer"]


def test_only_the_start_of_a_file_is_parsed_when_that_is_enough():
    assert literal(parse(f"X = 1\n{UNPARSABLE}", "a.py", through="X ="), "X") == 1
    assert literal(parse('X = """\ndef f"""', "a.py", through="X ="), "X") == "\ndef f"
    with pytest.raises(NotKnown, match="newer Python"):
        parse(f"{UNPARSABLE}X = 1", "a.py", through="X =")


def test_source_that_does_not_parse_leaves_no_partial_list(tmp_path):
    vllm = write_source(tmp_path / "vllm")
    newer = f'@ToolParserManager.register_module("more")\n{UNPARSABLE}'
    (vllm / "entrypoints/openai/tool_parsers/newer.py").write_text(newer)
    (vllm / "config/sizes.py").write_text(UNPARSABLE)
    assert read_support(Package(str(vllm)), None, ()).tool_parsers == ()
    assert read_parser(Package(str(vllm))).require().doubt
