"""What a symbol that the loader missed is called in C++, and which torch releases define it.

ImportError: vllm/_C.abi3.so: undefined symbol: _ZN5torch3jit17parseSchemaOrNameERKSsb
"""

import os
import re
import zlib
from collections.abc import Iterable
from functools import cache

from msgspec import json

import doctor
from doctor.collect.native.demangle import demangle
from doctor.snapshot.log import Symbol

TABLE = os.path.join(os.path.dirname(doctor.__file__), "data", "torch_symbols.json")
"""By the torch releases that define them, the digests of the symbols that others lack."""
_MOST = 20


def digest(symbol: str) -> str:
    """Return the short hash by which the table lists a symbol."""
    return f"{zlib.crc32(symbol.encode()):08x}"


def read_symbols(texts: Iterable[str]) -> dict[str, Symbol]:
    """Look up the first few mangled C++ names in these texts."""
    names = (name for text in texts if "_Z" in text for name in re.findall(r"\b_Z\w{1,999}", text))
    first = list(dict.fromkeys(names))[:_MOST]
    return {name: Symbol(demangle(name), _releases_with(name)) for name in first}


def _releases_with(symbol: str) -> tuple[str, ...]:
    wanted = digest(symbol)
    return next((tuple(key.split()) for key, listed in _table().items() if wanted in listed), ())


@cache
def _table() -> dict[str, str]:
    with open(TABLE, "rb") as file:
        return json.decode(file.read(), type=dict[str, str])
