"""What a pasted log says."""

from typing import Literal

from doctor.snapshot.fact import Record

NOT_IN_THE_TEXT = "the text lacks the facts; `vllm-doctor check` on that machine has them"
NO_OUTCOME = "the text shows neither a failure nor a finished start; paste the log up to its end"
Stage = Literal[
    "", "starting", "connecting", "loading", "profiling", "allocated", "capturing", "warmed",
    "serving",
]  # fmt: skip
"""How far a start has come, in order. Empty where the log does not tell."""
Level = Literal["", "info", "warning", "error"]


class Frame(Record, frozen=True):
    """One frame of a traceback."""

    path: str
    number: int = 0
    function: str = ""
    code: str = ""


class Entry(Record, frozen=True):
    """An exception with its traceback, or any other message. It stands for its repeats too."""

    line: int
    text: str
    level: Level = ""
    exception: str | None = None
    """Its class. Empty for a traceback that is cut off before it, whose `text` is the last code."""
    frames: tuple[Frame, ...] = ()
    chain: int = 0
    """Shared by exceptions that were raised from one another."""
    ignored: bool = False
    """Python went on after it, as after an error in a finalizer."""
    source: str = ""
    """The worker or rank."""
    stage: Stage = ""
    count: int = 1
    outlived: bool = False
    """The server came up after it."""


class LogRun(Record, frozen=True):
    """One start of vLLM, or as much of it as was pasted."""

    entries: tuple[Entry, ...] = ()
    stage: Stage = ""
    """The last that it reached."""
    vllm: str | None = None
    settings: dict[str, str] = {}
    """Some engine arguments, by their Python names."""
    weights: float | None = None
    """GiB on each GPU."""
    superseded: bool = False
    """The same container or service started again after it."""
    last_work: int = 0
    """The last line that shows it answering requests."""
    arguments: tuple[str, ...] = ()
    """What followed `vllm serve`, without secrets, if the log tells."""
    finished_starting: bool = False


class Symbol(Record, frozen=True):
    """A C++ symbol that a log names."""

    demangled: str
    torch: tuple[str, ...] = ()
    """The releases whose default wheel defines it, where only some do."""


class Log(Record, frozen=True):
    """What was read from pasted text."""

    lines: int
    runs: tuple[LogRun, ...]
    """Oldest first. Of many, only the last few."""
    holds: tuple[str, ...] = ()
    """The kinds of text that were recognized, such as `collect_env`."""
    symbols: dict[str, Symbol] = {}
    cuda_works: bool | None = None
    """What torch said, in a `collect_env` report."""
    shows_variables: bool = False
    passed_over: bool = False
    """It had more distinct errors and warnings, or more rows, than are kept."""
    owners: dict[str, str] = {}
    """The distribution that has each top-level package, if an environment was named."""
