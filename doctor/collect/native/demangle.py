"""C++ names as their authors wrote them, through the C++ runtime's own `__cxa_demangle`."""

import ctypes
import re
import signal
from collections import Counter
from functools import cache, partial

from doctor.process.child import NoAnswer
from doctor.process.forked import Forked

_LONG_STRING = "basic_string<char, std::char_traits<char>, std::allocator<char> >"
_SURELY_QUICK, _LONGEST, _CPU_SECONDS, _TIMEOUT = 1 << 22, 1 << 16, 0.05, 10


@cache
def _runtime() -> ctypes.CDLL | None:
    try:
        runtime = ctypes.CDLL("libstdc++.so.6")
        runtime["__cxa_demangle"]
    except (OSError, AttributeError):
        return None
    return runtime


def demangle(symbol: str) -> str:
    """Return a symbol's C++ name, or the symbol itself if it has none or libstdc++ is missing."""
    if not symbol.startswith("_Z") or (runtime := _runtime()) is None:
        return symbol
    if _most_characters(symbol) <= _SURELY_QUICK:
        return _demangled(runtime, symbol)
    try:
        with Forked("demangling", [partial(_within_cpu_limit, runtime, symbol)], _TIMEOUT) as child:
            return child.result()
    except NoAnswer:
        return symbol


def _most_characters(symbol: str) -> int:
    """A name refers back to its own parts, so each ten characters can double its length."""
    most = len(symbol) ** (1 + symbol.count("Dp") + symbol.count("spT") + symbol.count("spS"))
    for uses in Counter(re.findall(r"[ST][0-9A-Z]{0,4}_", symbol)).values():
        most *= uses + 1
    return int(most)


def _within_cpu_limit(runtime: ctypes.CDLL, symbol: str) -> str:
    """Call it in a fork: nothing but a fatal signal stops the runtime."""
    signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
    return _demangled(runtime, symbol)


def _demangled(runtime: ctypes.CDLL, symbol: str) -> str:
    function = runtime["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    address = function(symbol.encode(errors="replace"), None, None, ctypes.byref(ctypes.c_int()))
    if not address:
        return symbol
    text = ctypes.string_at(address).decode(errors="replace").replace(_LONG_STRING, "string")
    runtime.free(ctypes.c_void_p(address))
    return text if len(text) <= _LONGEST else symbol
