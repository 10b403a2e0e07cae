"""How a process ended, in the words of shells, Docker, Kubernetes, systemd, Slurm and torchrun.

A shell reports signal N as status 128 + N, and Python as -N. The numbers are those of signal(7)
for x86 and Arm.
"""

import re
from typing import NamedTuple

from doctor.data.crashes import SIGNAL_MEANINGS

_SIGNALS = {
    1: "SIGHUP", 2: "SIGINT", 4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE",
    9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM",
}  # fmt: skip
CRASH_SIGNALS = tuple(SIGNAL_MEANINGS)
STOP_SIGNALS = ("SIGHUP", "SIGINT", "SIGTERM")
# What strsignal(3) calls them, and Python's fault handler.
_DESCRIBED = {
    "segmentation fault": "SIGSEGV",
    "segfault": "SIGSEGV",
    "illegal instruction": "SIGILL",
    "bus error": "SIGBUS",
    "floating point exception": "SIGFPE",
    "floating-point exception": "SIGFPE",
    "trace/breakpoint trap": "SIGTRAP",
    "aborted": "SIGABRT",
    "abort": "SIGABRT",
    "killed": "SIGKILL",
}
_WORDS = "|".join(_DESCRIBED)
_BY_A_SHELL = r"\S+: line \d+: +\d+ +|\[\d+\]\S* +(?:\d+ +)?|srun: error: [^:]+: tasks? [\d,-]+: "
_ENDING = re.compile(
    r"(?i:\b(?:exit(?:ed)?|return(?:ed)?|terminated|died)[ _-]?(?:with )?(?:non-zero )?(?:exit )?"
    r"(?:code|status)[^\w-]{0,4})(?P<status>-?\d{1,3})\b(?![/.]\w)"
    r"|(?:Exited \(|Failed core proc\(s\): \{'\w+': |code=exited, status=)(?P<quoted>-?\d{1,3})\b"
    r"|(?:code=(?:killed|dumped), status=|(?i:(?:by|with|caught|fatal|received) signal):? ?\(?)"
    r"(?P<number>\d{1,2})\b"
    r"|(?:Signals\.|[Ss]ignal:? (?:\d+ )?\(?|\*\*\* |(?:by|with) )(?P<name>SIG[A-Z]{3,4})\b"
    rf"|(?i:^(?:{_BY_A_SHELL}|Fatal Python error: )(?P<named>{_WORDS})\b)"
    rf"|(?i:^(?:\d+ +)?(?P<alone>{_WORDS})(?: *\(core dumped\)|$| +(?=\S*(?:vllm|python|/))))"
    r"|(?P<words>Segmentation fault|[Ss]egfault(?= at | encountered)|Illegal instruction)"
)


class Ending(NamedTuple):
    """The end of a process that did not succeed."""

    status: int | None
    signal: str | None


def ending_in(text: str) -> Ending | None:
    """Return the exit status or the signal that a line reports, unless it is success."""
    if not (found := _ENDING.search(text, 0, 400)):
        return None
    if digits := found["status"] or found["quoted"]:
        status = int(digits)
        signal = _SIGNALS.get(-status if status < 0 else status - 128)
        return Ending(status, signal) if status else None
    words = (found["named"] or found["alone"] or found["words"] or "").lower()
    name = found["name"] if found["name"] in _SIGNALS.values() else None
    signal = name or _DESCRIBED.get(words) or _SIGNALS.get(int(found["number"] or 0))
    return Ending(None, signal) if signal else None
