"""Write remedies as shell lines in which every value stays text."""

import re
import shlex

from doctor.remedies.actions import Argv
from doctor.remedies.instructions import Instructions


def quote(word: str) -> str:
    """Quote a word for the shell. A leading `~/` stays unquoted, since it names the home folder."""
    if word == "~" or word.startswith("~/"):
        return word[:2] + _quote(word[2:])
    return exact(word)


def exact(word: str) -> str:
    """Quote a word for the shell, with no exception for `~`."""
    return _quote(word) or "''"


def _quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word) if word else ""
    return _escaped(word)


def _escaped(word: str) -> str:
    """Byte by byte, so that it survives any terminal. This form needs bash, zsh or ksh."""
    data = word.encode(errors="surrogateescape" if _only_byte_escapes(word) else "replace")
    text = "".join(chr(b) if 32 <= b < 127 and chr(b) not in "'\\" else f"\\x{b:02x}" for b in data)
    return f"$'{text}'"


def _only_byte_escapes(word: str) -> bool:
    return not re.search("[\ud800-\udc7f\udd00-\udfff]", word)


def words(command: Argv) -> list[str]:
    return [quote(word) for word in command]


def line(command: Argv) -> str:
    return " ".join(words(command))


def steps(remedy: Instructions) -> list[list[str]]:
    """The remedy's variables and commands, each as a list of quoted words.

    They are chained, so that a paste stops at the first that fails.
    """
    exports = [
        ["export", f"{exact(name)}={':'.join(quote(p) if p else '' for p in value.split(':'))}"]
        if value
        else ["unset", exact(name)]
        for name, value in remedy.env.items()
    ]
    chain = exports + [words(command) for command in remedy.commands]
    return [[*step, "&&"] for step in chain[:-1]] + chain[-1:]


def changes(remedy: Instructions) -> list[str]:
    """What to do to the launch's command, in words."""
    removed, added = line(remedy.remove), line(remedy.flags)
    if removed and added:
        return [f"write {added} in place of {removed}"]
    wordings = {
        f"remove {removed} from the launch": removed,
        f"add {line(remedy.run_flags)} to docker run": remedy.run_flags,
        f"add {added} to the launch": added,
    }
    return [wording for wording, applies in wordings.items() if applies]


def folded(quoted: list[str], width: int) -> list[str]:
    """Break between words, with backslashes, so that the lines still paste as one command."""
    lines = [quoted[0]]
    for word in quoted[1:]:
        if len(lines[-1]) + len(word) + 3 > width and lines[-1] != "export" and word != "&&":
            lines[-1] += " \\"
            lines.append(f"  {word}")
        else:
            lines[-1] += f" {word}"
    return lines
