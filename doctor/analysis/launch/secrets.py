"""Keep the keys and tokens of a command out of what is printed."""

import re
from typing import NamedTuple, TypeVar

from doctor.analysis.launch.arguments import arguments
from doctor.analysis.launch.release import launch_facts
from doctor.snapshot.model import Snapshot
from doctor.snapshot.redact import map_text
from doctor.snapshot.secrets import REMOVED, Secrets, is_secret_flag

T = TypeVar("T")
_VARIABLES = {"--api-key": "VLLM_API_KEY"}
_LEAST_TO_SEARCH_FOR = 6


class Word(NamedTuple):
    """A word of the command that is safe to print."""

    text: str
    variable: str | None = None
    """The one that stands for the secret rest of the word."""
    assigns: str | None = None
    """The variable that a leading `NAME=value` sets."""


def shown_words(snapshot: Snapshot) -> list[Word]:
    """The launch's variables and words, with a shell variable in place of each secret."""
    command, by_flag, scrubber = launch_facts(snapshot).command, _by_flag(snapshot), Secrets(())
    variables: dict[str, str] = {}

    def shown(word: str, name: str) -> Word:
        start = re.match(r"(?:-{0,2}\w[\w.-]*=){0,2}", word)
        lead = "" if word in by_flag or not start else start[0]
        secret = word[len(lead) :]
        if secret not in by_flag and scrubber.removed_from(word) == word:
            return Word(word)
        name = by_flag.get(secret) or lead[:-1].rpartition("=")[2] or name
        stem = _VARIABLES.get(name) or re.sub(r"\W", "_", name.lstrip("-"), flags=re.A).upper()
        stem = stem if stem[:1].isalpha() else f"SECRET{stem}"
        names = (stem + (f"_{n}" if n > 1 else "") for n in range(1, len(variables) + 2))
        return Word(
            lead,
            variables.setdefault(secret, next(n for n in names if n not in variables.values())),
        )

    assignments = [(name, shown(f"{name}={value}", name)) for name, value in command.env.items()]
    flags_before = (word if word.startswith("--") else "" for word in ("", *command.words))
    return [
        *(Word(word.text[len(name) + 1 :], word.variable, name) for name, word in assignments),
        *map(shown, command.words, flags_before),
    ]


def without_launch_secrets(findings: T, snapshot: Snapshot) -> T:
    """A copy of findings, or of any record, from whose text the launch's secrets are removed."""
    by_flag, scrubber = _by_flag(snapshot), Secrets(())
    searched = sorted((s for s in by_flag if len(s) >= _LEAST_TO_SEARCH_FOR), key=len, reverse=True)

    def clean(text: str) -> str:
        for secret in searched:
            text = text.replace(secret, REMOVED)
        # Prose such as "--api-key lacks its value" names a secret, and holds none.
        words = re.split(r"(?<![:=]) ", text)
        return REMOVED if text in by_flag else " ".join(map(scrubber.removed_from, words))

    cleaned: T = map_text(findings, clean)
    return cleaned


def _by_flag(snapshot: Snapshot) -> dict[str, str]:
    """The values of secret flags, with the flag of each. A stray word after one is its too."""
    found: dict[str, str] = {}
    flag = ""
    for argument in arguments(snapshot):
        name = ".".join([argument.name, *argument.keys])
        flag = flag if argument.problem == "stray" else name
        if is_secret_flag(flag):
            found |= dict.fromkeys(filter(None, argument.values), flag)
    return found
