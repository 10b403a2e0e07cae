"""The snapshot reader, and on through `check`'s rules, the reports and `diff`.

Most changed bytes would only cost a fact, so the mutator follows the model's types.
"""

import ast
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

from msgspec import inspect

import doctor
from doctor.fleet.member import member_of
from doctor.snapshot import store
from doctor.snapshot.model import Snapshot
from fuzz.machines import machines
from fuzz.reports import compare_and_report, judge_and_report
from tests.support.snapshots import SITE, machine

MAX_SIZE = 1 << 16

_PACKAGE = Path(doctor.__file__).parent
_MODEL = inspect.type_info(Snapshot)
_SOUND = member_of("sound", machine())
_UNREAD = ("log", "serving", "vllm_parser", "vllm_support")
_INTEGERS = (0, 0, 1, 1, 2, 3, 4, 8, 9, 12, 13, 80, 1 << 20, 1 << 36, -1, 1 << 63, 10**400)
_FLOATS = (0.0, 1.5, -1.0, 1e308, "nan", "inf")
_TEXTS = (
    "",
    " ",
    "0",
    "1",
    "0,1",
    "-1",
    "80",
    "90a",
    "100f",
    "1.",
    "2.7.0",
    "0.8.5",
    "12.4",
    "3.8",
    "470.82.01",
    "2.6.0+cpu",
    "1!2",
    "9" * 5000,
    "1." + "9" * 5000,
    "\N{SUPERSCRIPT TWO}",
    "\x1b[2J",
    "\0",
    "\ud800",
    "a\nb",
    "/",
    "torch>=9",
    "a[b]; extra == 'c'",
    "a; os_name ~= '1'",
    "a; " + "(" * 2000,
    "GLIBC_2.99",
    "GLIBCXX_3.4.99",
    "libcudart.so.13",
    "libcuda.so.1",
    f"{SITE}/vllm/_C.abi3.so",
    f"{SITE}/torch/lib/libtorch_cuda.so",
    "/opt/lib/libnccl.so.2",
)


def seeds(folder: Path) -> Iterator[bytes]:
    yield from map(Path.read_bytes, sorted(_PACKAGE.parent.glob("tests/stored/*.json")))
    yield from (store.dump(snapshot).encode() for snapshot in machines())


def exercise(data: bytes) -> None:
    try:
        snapshot = store.load(data)
    except store.SnapshotError:
        return
    judge_and_report(snapshot)
    compare_and_report(snapshot, _SOUND)
    store.dump(snapshot)


def mutate(data: bytes, random: Random) -> bytes:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        document = json.loads(store.dump(machine()))
    for _ in range(random.randint(1, 4)):
        document = _changed(document, _MODEL, random)
    return json.dumps(document).encode()


def _changed(value: Any, kind: inspect.Type, random: Random) -> Any:
    """`value` with one of its parts made anew."""
    if kind is not _MODEL and random.random() < 0.1:
        return _made(kind, random)
    match kind, value:
        case inspect.UnionType(), _ if value is not None:
            return _changed(value, kind.types[0], random)
        case inspect.StructType(), {"state": "known", "value": inner}:
            return {"state": "known", "value": _changed(inner, kind.fields[1].type, random)}
        case inspect.StructType(), dict() if "state" not in value:
            field = random.choice([f for f in kind.fields if f.name not in _UNREAD])
            return {**value, field.name: _changed(value.get(field.name), field.type, random)}
        case inspect.VarTupleType(), [_, *_]:
            at = random.randrange(len(value))
            if random.random() < 0.1:
                return [*value[:at], *value[at + 1 :]]
            item = _changed(value[at], kind.item_type, random)
            return [*value[:at], item, *value[at + (random.random() < 0.7) :]]
        case inspect.DictType(), dict():
            return {**value, **_made(kind, random)}
    return _made(kind, random)


def _made(kind: inspect.Type, random: Random) -> Any:
    match kind:
        case inspect.StructType() if kind.fields[0].name == "state":
            value = _made(kind.fields[1].type, random)
            if value is None:
                return {"state": random.choice(("absent", "unknown")), "reason": _text(random)}
            return {"state": "known", "value": value}
        case inspect.StructType():
            fields = (f for f in kind.fields if f.required or random.random() < 0.6)
            return {field.name: _made(field.type, random) for field in fields}
        case inspect.UnionType():
            return _made(kind.types[0], random) if random.random() < 0.85 else None
        case inspect.VarTupleType():
            return [_made(kind.item_type, random) for _ in range(random.choice((0, 1, 1, 2, 3)))]
        case inspect.TupleType():
            return [_made(item, random) for item in kind.item_types]
        case inspect.DictType():
            names = random.sample(_variables() if random.random() < 0.8 else _words(), 2)
            return {name: _made(kind.value_type, random) for name in names}
        case inspect.LiteralType():
            return random.choice(kind.values)
        case inspect.BoolType():
            return random.random() < 0.5
        case inspect.IntType():
            return random.choice(_INTEGERS if random.random() < 0.3 else _INTEGERS[:-3])
        case inspect.FloatType():
            return random.choice(_FLOATS)
        case inspect.StrType() if kind.pattern:
            return random.choice(("0", "5", "75", "80", "86", "90a", "100f", "120", "80\n"))
    return _text(random)


def _text(random: Random) -> str:
    return random.choice(random.choice((_TEXTS, _words(), _TRIALS, _NAMES)))


_TRIALS = (
    "import",
    "extension",
    "operators",
    "cuda",
    "kernel",
    "peer",
    "all-reduce",
    "passed",
    "wrong",
    "raised",
    "crashed",
    "hung",
)
_NAMES = ("vllm", "torch", "transformers", "numpy", "flash-attn", "flashinfer-python", "triton")


@cache
def _words() -> list[str]:
    """The names that the rules and their tables look for."""
    files = [*_PACKAGE.glob("rules/*.py"), *_PACKAGE.glob("rules/views/*.py")]
    files += _PACKAGE.glob("data/*.py")
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    constants = (node.value for node in nodes if isinstance(node, ast.Constant))
    return sorted({text for text in constants if isinstance(text, str) and " " not in text})


@cache
def _variables() -> list[str]:
    return [word for word in _words() if word.isupper() and word.isidentifier() and "_" in word]
