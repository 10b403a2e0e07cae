"""Facts about code that calls vLLM."""

from typing import Literal

from doctor.snapshot.fact import Record

Guard = Literal["", "missing-module", "fallback", "version", "typing"]
"""What makes up for a lack. `missing-module` is a handler that takes only `ModuleNotFoundError`."""
Lack = Literal["module", "name", "keyword"]


class Need(Record, frozen=True):
    """Something of vLLM that code relies on."""

    kind: Literal["import", "attribute", "keyword"]
    owner: str
    """A module. For a keyword, a class or its method, such as `LLM.generate`."""
    name: str = ""
    """Empty for the import of a module itself."""

    def __str__(self) -> str:
        if self.kind == "keyword":
            return f"{self.owner}({self.name}=...)"
        return f"{self.owner}.{self.name}" if self.name else self.owner


class Use(Record, frozen=True):
    """One place where code relies on vLLM."""

    file: str
    line: int
    need: Need
    guard: Guard = ""
    after: tuple[tuple[Need, ...], ...] = ()
    """It is a fallback, and runs only if vLLM lacks one of each of these."""

    @property
    def is_judged(self) -> bool:
        return self.guard in ("", "missing-module")


class Answer(Record, frozen=True):
    """A need that the installed vLLM does not meet or, with no `lack`, may not meet."""

    need: Need
    lack: Lack | None = None


class Unread(Record, frozen=True):
    """A file that could not be checked."""

    file: str
    reason: str
    may_call_vllm: bool = True


class Code(Record, frozen=True):
    """What some Python files need of vLLM."""

    files: int
    uses: tuple[Use, ...] = ()
    unread: tuple[Unread, ...] = ()
    unpacked: tuple[str, ...] = ()
    """The places where keywords are passed with `**`."""
    answers: tuple[Answer, ...] | None = None
    """From the installed vLLM's source. None if that was not asked."""


class Caller(Record, frozen=True):
    """An installed distribution that requires vLLM or is a plugin of it."""

    name: str
    code: Code
