"""C++ names as their authors wrote them, through the C++ runtime's own `__cxa_demangle`."""

from __future__ import annotations

import ctypes
import os
import re
from collections import Counter
from functools import cache

_LONG_STRING = "basic_string<char, std::char_traits<char>, std::allocator<char> >"
_SURELY_QUICK, _LONGEST, _CPU_SECONDS = 1 << 22, 1 << 16, 0.05


@cache
def _runtime() -> ctypes.CDLL | None:
    try:
        runtime = ctypes.CDLL("libstdc++.so.6")
        runtime["__cxa_demangle"]
    except (OSError, AttributeError):
        return None
    return runtime


def demangle(symbol: str) -> str:
    """The symbol is returned as it is if it is not C++, or if this machine has no libstdc++."""
    if not symbol.startswith("_Z") or (runtime := _runtime()) is None:
        return symbol
    if _most_characters(symbol) > _SURELY_QUICK:
        return _in_a_child(runtime, symbol)
    text = _demangled(runtime, symbol)
    return text if len(text) <= _LONGEST else symbol


def _most_characters(symbol: str) -> int:
    """A name refers back to its own parts, so each ten characters can double its length."""
    most = len(symbol) ** (1 + symbol.count("Dp") + symbol.count("spT") + symbol.count("spS"))
    for uses in Counter(re.findall(r"[ST][0-9A-Z]{0,4}_", symbol)).values():
        most *= uses + 1
    return int(most)


def _in_a_child(runtime: ctypes.CDLL, symbol: str) -> str:
    """Nothing but a signal stops the runtime."""
    import signal

    reader, writer = os.pipe()
    with open(reader, "rb") as answer, open(writer, "wb") as out:
        try:
            child = os.fork()
        except OSError:
            return symbol
        if not child:
            try:
                signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
                signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
                text = _demangled(runtime, symbol)
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
                out.write(text.encode() if len(text) <= _LONGEST else b"")
                out.flush()
            finally:
                os._exit(0)
        out.close()
        text = answer.read().decode(errors="replace")
    os.waitpid(child, 0)
    return text or symbol


def _demangled(runtime: ctypes.CDLL, symbol: str) -> str:
    function = runtime["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    address = function(symbol.encode(errors="replace"), None, None, ctypes.byref(ctypes.c_int()))
    if not address:
        return symbol
    text = ctypes.string_at(address).decode(errors="replace")
    runtime.free(ctypes.c_void_p(address))
    return text.replace(_LONG_STRING, "string")
