"""Messages into runs: one for each start of vLLM, with how far it came and its repeats folded."""

import re
from collections.abc import Iterable
from typing import get_args

from msgspec import structs

from doctor.collect.logs.launch_line import arguments_in
from doctor.collect.logs.messages import Message
from doctor.collect.logs.startup import (
    AT_WORK,
    CAME_UP,
    ENGINE_IS_READY,
    is_launch,
    opening_of,
    settings_in,
    stage_of,
    version_in,
    weights_in,
)
from doctor.snapshot.log import Entry, Frame, LogRun, Stage
from doctor.snapshot.secrets import Secrets
from doctor.text import printable

_LONGEST_TEXT, _MOST_RUNS, _MOST_UNITS = 2000, 3, 32
_STAGES = get_args(Stage)
_NUMBERS = re.compile(r"0x[0-9a-f]+|\d+")
_ONLY_AT_START = re.compile(
    r"create_engine_config|from_engine_args|init_device|load_model|create_weights|profile_run"
    r"|capture_model"
)
_FAILED_TO_START = re.compile(
    r"failed to (?:start|be inspected)|initialization failed|inspecting model architecture"
    r"|method (?:load_model|init_device)"
)
_HANDLES_REQUESTS = re.compile(r"serving\w*\.py")
_IN_IMPORTING = ("ImportError", "ModuleNotFoundError")
_MAIN_PROGRAM = ("<module>", "_run_module_as_main")


class _Run:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._entries: dict[tuple[object, ...], Entry] = {}
        self._openings: set[str] = set()
        self._stage: Stage = ""
        self._vllm: str | None = None
        self._settings: dict[str, str] = {}
        self._weights: float | None = None
        self._last_work = 0
        self._arguments: tuple[str, ...] = ()
        self._raised = self._ended = self._came_up = self._engine_is_ready = False

    def is_over_at(self, message: Message, opening: str | None, stage: Stage) -> bool:
        """Whether the message can only belong to another start."""
        if self._stage == "serving":
            in_start_up = any(_ONLY_AT_START.fullmatch(frame.function) for frame in message.frames)
            in_start_up |= bool(_FAILED_TO_START.search(message.text, 0, 200))
            in_start_up |= message.exception in _IN_IMPORTING and not message.ignored
            return bool(opening) or stage not in ("", "serving") or in_start_up
        if opening == "server" and _STAGES.index(self._stage) > _STAGES.index("starting"):
            return True
        # Every worker says which platform it found.
        again = opening in self._openings and opening != "platform"
        return bool(opening) and (self._ended or (again and self._raised))

    def take(self, message: Message, opening: str | None, stage: Stage) -> None:
        self._stage = max(self._stage, stage, key=_STAGES.index)
        if opening:
            self._openings.add(opening)
        if message.exception is None:
            text = message.text
            self._vllm = version_in(text) or self._vllm
            self._weights = weights_in(text) or self._weights
            if stage == "serving" and not self._came_up and CAME_UP.search(text):
                self._outlive()
            if self._stage == "serving" and AT_WORK.search(text):
                self._last_work = message.first.number
            self._engine_is_ready |= stage == "warmed" and ENGINE_IS_READY in text
            if is_launch(text):
                self._arguments = self._arguments or tuple(map(self._clean, arguments_in(text)))
                if settings := settings_in(text):
                    self._settings |= {name: self._clean(v) for name, v in settings.items()}
                    return
        elif message.exception and not message.ignored:
            self._raised = True
            top = message.frames[0].function if message.frames else ""
            self._ended |= not message.level and top in _MAIN_PROGRAM
        self._keep(message)

    def finished(self, *, superseded: bool) -> LogRun:
        # vLLM logs an exception's message on its own, and then again with the traceback.
        raised = {e.text.partition(": ")[2][:60] for e in self._entries.values() if e.exception}
        entries = (
            e
            for e in self._entries.values()
            if e.exception is not None or e.text[:60] not in raised
        )
        return LogRun(
            tuple(entries),
            self._stage,
            self._vllm,
            self._settings,
            self._weights,
            superseded,
            self._last_work,
            self._arguments,
            # `LLM(...)` has no server to wait for.
            self._stage == "serving" or (self._engine_is_ready and "server" not in self._openings),
        )

    def _outlive(self) -> None:
        self._came_up = True
        self._entries = {
            (*key, "outlived"): structs.replace(entry, outlived=True)
            for key, entry in self._entries.items()
        }

    def _keep(self, message: Message) -> None:
        place = message.frames[-1].function if message.frames and len(message.text) < 20 else ""
        shape = _NUMBERS.sub("", message.text[:240])
        key = (message.exception, shape, place, message.level in ("info", "warning"))
        if before := self._entries.get(key):
            frames = before.frames or self._frames(message)
            self._entries[key] = structs.replace(before, count=before.count + 1, frames=frames)
            return
        self._entries[key] = Entry(
            message.first.number,
            self._clean(message.text),
            message.level,
            message.exception,
            self._frames(message),
            message.chain,
            message.ignored,
            self._clean(message.first.source),
            self._stage,
        )

    def _frames(self, message: Message) -> tuple[Frame, ...]:
        return tuple(
            Frame(self._clean(f.path), f.number, self._clean(f.function), self._clean(f.code))
            for f in message.frames
        )

    def _clean(self, text: str) -> str:
        return clean(text, self._secrets)


def clean(text: str, secrets: Secrets) -> str:
    """Return the text shortened, on one line, without secrets or control characters."""
    if len(text) > 2 * _LONGEST_TEXT:
        # Cut between words, so that no secret loses the part that gives it away.
        start, end = (
            text[:_LONGEST_TEXT].rpartition(" ")[0],
            text[-_LONGEST_TEXT:].partition(" ")[2],
        )
        text = f"{start} ... {end}"
    return secrets.removed_from(printable(" ".join(text.split())))


def runs_of(messages: Iterable[Message], secrets: Secrets) -> tuple[LogRun, ...]:
    """Split messages into the starts of vLLM, separately for each container or service."""
    by_unit: dict[str, list[_Run]] = {}
    for message in messages:
        unit = message.first.unit
        unit = unit if unit in by_unit or len(by_unit) < _MOST_UNITS else ""
        runs = by_unit[unit] = by_unit.pop(unit, []) or [_Run(secrets)]
        plain = message.text if message.exception is None else ""
        opening = opening_of(plain)
        stage = stage_of(plain) or ("starting" if opening else "")
        if message.level == "error" and _HANDLES_REQUESTS.search(message.first.place):
            stage = "serving"
        if runs[-1].is_over_at(message, opening, stage):
            runs[:] = [*runs[1 - _MOST_RUNS :], _Run(secrets)]
        runs[-1].take(message, opening, stage)
    return tuple(
        run.finished(superseded=run is not runs[-1]) for runs in by_unit.values() for run in runs
    )
