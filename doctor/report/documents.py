"""The JSON that the commands print, as types.

They are a public contract: `doctor.api` returns them, and `schemas/` is made from them. A field
may be added, with a default; none is removed or renamed.
"""

import json
from typing import Literal

from msgspec import Struct, to_builtins

from doctor.data.stages import FailureStage
from doctor.snapshot.deployment import Kind

Level = Literal["error", "warning", "info"]
Verdict = Literal["healthy", "warnings", "incomplete", "errors"]


class Document(Struct, frozen=True, omit_defaults=True):
    pass


class Subject(Document, frozen=True):
    """What was examined."""

    python: str | None
    python_version: str | None
    kind: Literal["venv", "conda", "system"] | None
    chosen_because: str | None
    pid: int | None
    env_file: str | None
    cwd: str | None
    vllm: str | None
    torch: str | None
    transformers: str | None
    remote: str | None = None
    """Such as `container vllm`, for `--image`, `--container`, `--pod` and `--ssh`."""


class Remedy(Document, frozen=True):
    """`commands` and `undo` are shell lines. An empty value in `env` means unset."""

    summary: str
    commands: list[str]
    env: dict[str, str]
    flags: list[str]
    undo: list[str]
    remove: list[str] = []
    run_flags: list[str] = []


class Location(Document, frozen=True):
    file: str
    line: int


class Finding(Document, frozen=True):
    """`caused_by` is the id of its root cause, if it is not one itself.

    A failure in a log has a `stage` and an `owner`, as far as the log shows them.
    """

    id: str
    severity: Level
    title: str
    evidence: list[str]
    remedy: Remedy
    caused_by: str | None
    location: Location | None = None
    stage: FailureStage | None = None
    owner: str | None = None


class NotChecked(Document, frozen=True):
    id: str
    reason: str


class Toolkit(Document, frozen=True):
    root: str
    version: str | None
    selected_by: str | None


class Gpu(Document, frozen=True):
    """`memory` is in bytes."""

    name: str
    capability: str | None
    memory: int | None


class Machine(Document, frozen=True):
    driver: str | None
    driver_cuda: str | None
    runtime_cuda: str | None
    toolkits: list[Toolkit]
    gpus: list[Gpu]


class Step(Document, frozen=True):
    """One step of `--deep`."""

    step: str
    outcome: str
    detail: list[str]
    seconds: float


class Rehearsal(Document, frozen=True):
    """`weights` are the bytes on one GPU of each pipeline stage. Each step is a stage."""

    gpu: str
    gpu_assumed: bool
    stages: list[Step]
    attention: list[str]
    quantization: list[str]
    weights: list[int]


class Change(Document, frozen=True):
    id: str
    change: str


class Model(Document, frozen=True):
    name: str
    source: str
    sized_from: str
    architecture: str | None
    dtype: str | None
    quantization: str | None


class Range(Document, frozen=True):
    low: int
    estimate: int
    high: int


class Memory(Document, frozen=True):
    """The budget of one GPU, in bytes. `longest_context` is in tokens."""

    gpu: int
    utilization: float
    max_model_len: int | None
    longest_context: Range | None
    total: Range
    weights: Range
    kv_cache: Range
    activations: Range
    cuda_graphs: Range
    headroom: Range
    other_processes: Range
    kv_cache_needed: Range


class Launch(Document, frozen=True):
    """What `preflight` adds. Of several launches, it is the first."""

    command: str
    corrected_command: str | None
    changes: list[Change]
    secret_variables: list[str]
    gpus: int | None
    model: Model | None
    memory: Memory | None


class FoundLaunch(Launch, frozen=True):
    """One of the launches that were checked. A command has no `file` and no `line`.

    `kind` is the file's format. `gpu` is the name of the GPUs that it was judged for.
    """

    name: str
    file: str | None
    line: int | None
    kind: Kind | None
    image: str | None
    vllm: str | None
    gpu: str | None


class Release(Document, frozen=True):
    """The release that `--vllm` or an image's tag names.

    `newest_that_works` is the newest on which nothing that was checked breaks, and
    `newest_for_machine` stands in where there is none. An image of it needs `variables` set to 1.
    It is `assumed` where nothing names one.
    """

    version: str
    chosen_because: str
    installed: bool
    newest_that_works: str | None
    newest_for_machine: str | None = None
    variables: list[str] = []
    assumed: bool = False


class Report(Document, frozen=True):
    """What `check`, `explain` and `preflight` print. Root causes come first in `findings`."""

    schema: int
    verdict: Verdict
    subject: Subject
    findings: list[Finding]
    not_checked: list[NotChecked]
    machine: Machine
    launch: Launch | None = None
    deep: list[Step] | None = None
    rehearsal: Rehearsal | None = None
    release: Release | None = None
    launches: list[FoundLaunch] | None = None


class Difference(Document, frozen=True):
    """`before` is the baseline's value. `named_by` is the id of a new finding that names it."""

    area: str
    name: str
    before: str | None
    after: str | None
    weight: str
    named_by: str | None


class NotCompared(Document, frozen=True):
    area: str
    reason: str


class SharedFinding(Document, frozen=True):
    """A root cause, as the first of `machines` has it. It is `new` if the baseline lacks it."""

    finding: Finding
    machines: list[str]
    new: bool


class Group(Document, frozen=True):
    """Machines of one stack. `gone` holds the baseline's findings that none of them has."""

    machines: list[str]
    stack: dict[str, str]
    differences: list[Difference]
    not_compared: list[NotCompared]
    findings: list[SharedFinding]
    gone: list[Finding]


class Comparison(Document, frozen=True):
    """What `diff` prints. The first group is the baseline's."""

    schema: int
    baseline: str
    drifted: list[str]
    groups: list[Group]
    unreadable: list[str]


def as_json(document: Document) -> str:
    """In ASCII, which any locale can print, and which can hold a path that is not UTF-8."""
    return json.dumps(to_builtins(document), indent=2) + "\n"
