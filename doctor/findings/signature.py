"""The types with which a cause says how it shows in a log."""

from collections.abc import Callable
from enum import Enum, IntEnum, auto
from typing import Generic, TypeVar

from msgspec import Struct

from doctor.analysis.logs.context import MatchContext
from doctor.findings.finding import Follows
from doctor.remedies.actions import Remedy

Kind = TypeVar("Kind", bound=str)
_ClueKind = TypeVar("_ClueKind", bound=str, covariant=True)


class Role(Enum):
    """How much a match says about why vLLM stopped."""

    ERROR = auto()
    """A cause of failure. If it was logged as a warning, then only once the start fails."""
    FATAL = auto()
    """A cause of failure, however it was logged."""
    GENERIC = auto()
    """A cause of failure that gives way to any more exact one in the log."""
    SECONDARY = auto()
    """Other failures bring it about too, so it counts only where the log has no other error."""
    WARNING = auto()
    INFO = auto()


class Priority(IntEnum):
    """Kinds of message. Where several signatures fit one log entry, the earliest kind wins.

    Within a kind, the cause's `order` decides, and then the order in its module.
    """

    KNOWN_BUG = auto()
    DEFAULT = auto()
    UNDEFINED_SYMBOL = auto()
    LIBRARY_VERSION = auto()
    MISSING_LIBRARY = auto()
    COMPANION = auto()
    SHADOWED_MODULE = auto()
    EXTENSION = auto()
    OLD_DRIVER = auto()
    DRIVER = auto()
    NO_GPU = auto()
    GPU = auto()
    OUT_OF_MEMORY = auto()
    MEMORY_BUDGET = auto()
    TOOLCHAIN = auto()
    SHARED_MEMORY = auto()
    HOST = auto()
    VARIABLE = auto()
    DISTRIBUTED = auto()
    DEPENDENCY = auto()
    TRANSFORMERS_NAME = auto()
    DTYPE = auto()
    QUANTIZATION = auto()
    ARCHITECTURE = auto()
    MODEL = auto()
    CHECKPOINT = auto()
    FLAG = auto()
    CALLER = auto()
    VALIDATION = auto()
    WHEEL_TAG = auto()
    INSTALLER = auto()
    BUILD = auto()
    IMPORT = auto()
    MISSING_MODULE = auto()


class Match(Struct, frozen=True):
    """What a signature makes of a log entry that it recognizes."""

    title: str
    remedy: Remedy
    evidence: tuple[str, ...] = ()
    """Lines to show besides the entry itself."""
    role: Role | None = None
    """Overrides the signature's role for this entry."""
    follows: Follows = ()


Judge = Callable[[MatchContext], Match | None]


class Clue(Struct, Generic[_ClueKind], frozen=True):
    """What the parser of a `Symptom` read from a log entry."""

    kind: _ClueKind
    """Which of the symptom's cases it is. Each case belongs to one cause."""
    name: str = ""
    """What the error is about: a symbol, a library, a module or a path."""
    user: str = ""
    """The package that needed it, if that can be told."""
    package: str = ""
    """The package that should have provided it."""
    found: str = ""
    """What is there in its place, such as an older version."""
    evidence: tuple[str, ...] = ()


class Symptom(Struct, Generic[Kind], frozen=True):
    """An error message that several causes bring about, and the parser that tells them apart."""

    cues: tuple[str, ...]
    parse: Callable[[MatchContext], Clue[Kind] | None]
    priority: Priority
    role: Role = Role.ERROR
