"""Read Python files for what they need of vLLM. Nothing in them is run."""

import ast
import re
import warnings
from collections.abc import Iterable
from importlib.util import decode_source
from platform import python_version

from msgspec.structs import replace

from doctor.files import read_bytes
from doctor.pysource.places import File
from doctor.pysource.uses import IMPORTS_VLLM
from doctor.snapshot.code import Code, Unread, Use
from doctor.snapshot.fact import NotKnown

MOST_BYTES = 2 << 20


def read_source(path: str) -> bytes:
    """Raises `NotKnown` if the file cannot be read, or is past the limit."""
    try:
        data = read_bytes(path, MOST_BYTES + 1)
    except OSError as error:
        raise NotKnown(f"it cannot be read: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise NotKnown(f"it is larger than the limit of {MOST_BYTES >> 20} MiB")
    return data


def parsed(data: bytes) -> File:
    """Decode and parse a file as Python would. Raises `NotKnown`."""
    try:
        text = decode_source(data)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return File(text, ast.parse(text))
    except (SyntaxError, ValueError, LookupError, RecursionError, MemoryError) as error:
        line = (
            f", at line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        )
        python = python_version().rpartition(".")[0]
        raise NotKnown(f"it does not parse as Python {python}{line}") from None


def may_call_vllm(data: bytes) -> bool:
    return bool(re.search(IMPORTS_VLLM.encode(), data))


def unread(name: str, why: NotKnown, data: bytes | None) -> Unread:
    """`data` is the file's content, if that was read."""
    return Unread(name, why.reason, data is None or b"vllm" in data.replace(b"\0", b""))


def with_shims(code: Code, additions: Iterable[str]) -> Code:
    """What the code itself adds to vLLM is a fallback for its own uses of that."""
    added = set(additions)

    def guarded(use: Use) -> Use:
        return replace(use, guard="fallback") if added & {str(use.need), use.need.owner} else use

    return replace(code, uses=tuple(map(guarded, code.uses))) if added else code
