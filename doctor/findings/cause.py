"""How a module declares a cause: its id, its page, its rules and its log signatures."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from doctor.analysis.logs.context import MatchContext
from doctor.data.stages import FailureStage
from doctor.findings.finding import Finding
from doctor.findings.signature import Clue, Judge, Kind, Match, Priority, Role, Symptom
from doctor.findings.tag import Tag
from doctor.remedies.actions import Remedy
from doctor.snapshot.model import Snapshot

Check = Callable[[Snapshot], Iterator[Finding]]
Scope = Literal["check", "deep", "launch", "launch-instead", "code"]
"""When a rule runs: always; only with `--deep`; for a launch, beside the cause's other rules; for a
launch, in place of the cause's rule for `check`; or for Python files."""
_SomeJudge = TypeVar("_SomeJudge", bound=Judge)
Describe = Callable[[MatchContext, Clue[str]], Match]


class Rule(Struct, frozen=True):
    """A pure function of the snapshot that looks for one cause."""

    cause: Cause
    check: Check
    scope: Scope
    order: int


class Signature(Struct, frozen=True):
    """One way in which a cause shows in a log."""

    cause: Cause
    cues: tuple[str, ...]
    """Any of these selects an entry. They are compared without case, spaces or kinds of quotes."""
    judge: Judge
    """Is given each selected entry, and returns None for one that only looks alike."""
    example: str
    """A log line that it matches. The tests run it."""
    example_frame: str = ""
    """The `path:function` that raises the example, if the judge looks at the traceback."""
    role: Role = Role.ERROR
    priority: Priority = Priority.DEFAULT
    in_info: bool = False
    """It is also looked for in INFO and DEBUG lines."""


class Cause:
    """One reason why vLLM fails. Each module in `doctor.causes` has one, named `cause`.

    `page` is the module's docstring. Among findings of one severity, the lowest `order` is
    reported first. `priority` is the default for the cause's log signatures. `stage` is where it
    fails, for a log that does not show.
    """

    def __init__(
        self,
        id: str,
        page: str | None,
        order: int,
        tags: Tag = Tag.NONE,
        priority: Priority = Priority.DEFAULT,
        stage: FailureStage | None = None,
    ) -> None:
        self.id, self.order, self.tags, self.priority = id, order, tags, priority
        self.stage = stage
        self.page = (page or "").strip()
        self.rules: list[Rule] = []
        self.signatures: list[Signature] = []
        self.inferences: list[Signature] = []

    @property
    def summary(self) -> str:
        return self.page.partition("\n")[0]

    def label(self, finding: Finding) -> Finding:
        """Give a finding this cause's id and tags."""
        return replace(finding, id=self.id, tags=self.tags)

    def rule(self, scope: Scope = "check", order: int = 0) -> Callable[[Check], Check]:
        """Declare a rule. `order` overrides the cause's, for this rule's findings."""

        def declare(check: Check) -> Check:
            self.rules.append(Rule(self, check, scope, order or self.order))
            return check

        return declare

    def signature(
        self,
        *cues: str,
        example: str,
        example_frame: str = "",
        role: Role = Role.ERROR,
        priority: Priority | None = None,
        in_info: bool = False,
    ) -> Callable[[_SomeJudge], _SomeJudge]:
        """Declare a log signature. `Signature` describes the arguments."""

        def declare(judge: _SomeJudge) -> _SomeJudge:
            rank = priority or self.priority
            self.signatures.append(
                Signature(self, cues, judge, example, example_frame, role, rank, in_info)
            )
            return judge

        return declare

    def inference(
        self,
        *,
        example: str,
        example_frame: str = "",
        role: Role = Role.SECONDARY,
        priority: Priority | None = None,
    ) -> Callable[[_SomeJudge], _SomeJudge]:
        """Declare a judge of errors that no signature knows, by their stage, owner and kind.

        It is tried on the run's first such error. With `Role.GENERIC`, which is for a judge that
        has found the error in vLLM's source, it is tried on later ones too.
        """

        def declare(judge: _SomeJudge) -> _SomeJudge:
            rank = priority or self.priority
            self.inferences.append(Signature(self, (), judge, example, example_frame, role, rank))
            return judge

        return declare

    def fixed_signature(
        self,
        *cues: str,
        example: str,
        title: str,
        remedy: Remedy,
        role: Role = Role.ERROR,
        priority: Priority | None = None,
        in_info: bool = False,
    ) -> None:
        """Declare a log signature for wording that always means the same."""
        declare = self.signature(
            *cues, example=example, role=role, priority=priority, in_info=in_info
        )
        declare(lambda _: Match(title, remedy))

    def symptom(
        self, symptom: Symptom[Kind], *kinds: Kind, example: str, example_frame: str = ""
    ) -> Callable[[Describe], Describe]:
        """Declare a log signature for those cases of a shared symptom that mean this cause."""

        def declare(describe: Describe) -> Describe:
            def judge(ctx: MatchContext) -> Match | None:
                clue = symptom.parse(ctx)
                return describe(ctx, clue) if clue and clue.kind in kinds else None

            role, rank = symptom.role, symptom.priority
            self.signatures.append(
                Signature(self, symptom.cues, judge, example, example_frame, role, rank)
            )
            return describe

        return declare
