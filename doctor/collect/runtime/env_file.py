"""Read a file of variables: for systemd, Docker or a shell, or the output of `env`.

python-dotenv misreads `export A=1 B=2`, `$NAME` and a shell's joined quotes, so it is not used.
"""

import os
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping

from doctor.collect.runtime.context import is_relevant
from doctor.errors import DoctorError
from doctor.launch.quoting import QUOTED
from doctor.text import decode

MAX_BYTES = 1 << 20

_NAME = r"[A-Za-z_][\w.-]*"
_WORD = re.compile(rf"""[ \t]*(?!#)((?:{QUOTED}|\$\([^()\n]*\)|[^\s'"\\;])+)""")
_END = re.compile(r"[ \t;]*(?:#.*)?(?:\n|\Z)")
_LIST = re.compile(r"[ \t]*(?:(?:export|declare -x)[ \t]+|Environment=)")
_ASSIGNMENT = re.compile(rf"[ \t]*({_NAME})[ \t]*=[ \t]*")
# Comments, a Markdown fence, a shell's options, a name that Docker passes on, a bash function.
_NO_SETTING = re.compile(
    rf"[ \t]*(?:(?:[#;]|```|set [-+]).*|{_NAME}[ \t]*|)(?:\n|\Z)"
    r"|BASH_FUNC_[^=\n]*=\(\) \{.*(?:\n(?!\}|BASH_FUNC_).*)*\n\}\n?"
)
_SECTION = r"(?m)^[ \t]*\[(?:Unit|Service)\]"
_REFERENCE = re.compile(
    r'\\([$"\\`])|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?:(:?[-+])((?:[^{}]|\{\w+\})*))?\}'
)
_LOADER_TOKENS = ("ORIGIN", "LIB", "PLATFORM")

Value = list[tuple[str, bool]]
"""Its pieces, each with whether it is literal."""


def read_env_file(path: str, outer: Mapping[str, str]) -> dict[str, str]:
    """Return the file's variables. `outer` supplies those that it uses without setting them."""
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than the {MAX_BYTES >> 20} MiB limit")
        variables = parse_variables(data, outer)
        # They are handed to programs as UTF-8, whatever the doctor's own locale.
        return {_native(name): _native(value) for name, value in variables.items()}
    except OSError as error:
        raise DoctorError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise DoctorError(f"cannot read {path}: {error}") from None


def parse_variables(data: bytes, outer: Mapping[str, str]) -> dict[str, str]:
    """Return the variables. Raises `ValueError`, which never shows a value: it may be a secret."""
    # `env -0` writes the bytes that programs get, which nobody has saved in an encoding.
    is_raw = b"\0" in data and re.match(rb"[ -~]+=", data)
    text = data.decode(errors="surrogateescape") if is_raw else decode(data)
    if "\0" in text:
        return _nul_separated(text)
    variables: dict[str, str] = {}
    known, size = ChainMap(variables, dict(outer)), 0
    for name, pieces in _assignments(_tidied(text)):
        if any(not literal and re.search(r"(?<!\\)(?:\$\(|`)", p) for p, literal in pieces):
            if is_relevant(name):
                raise ValueError(f"{name} is set by a command; give the output of `env` instead")
            continue
        value = "".join(piece if literal else _expanded(piece, known) for piece, literal in pieces)
        if (size := size + len(value)) > MAX_BYTES:
            raise ValueError("its values grow past the limit")
        is_home = value.startswith("~/") and not pieces[0][1]
        variables[name] = known.get("HOME", "~") + value[1:] if is_home else value
    return variables


def _native(text: str) -> str:
    return os.fsdecode(text.encode(errors="surrogateescape"))


def _nul_separated(text: str) -> dict[str, str]:
    """`/proc/PID/environ`, or `env -0`: nothing is quoted."""
    entries = [entry.partition("=") for entry in text.split("\0") if entry.strip()]
    if not entries or not all(equals and name.isprintable() for name, equals, _ in entries):
        raise ValueError("it is not a text file")
    return {name: value for name, _, value in entries if name}


def _tidied(text: str) -> str:
    text = re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")
    text = re.sub("[\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\x1a]", "", text)
    text = re.sub(r"(?m)^([^#\n]*)\\\n", r"\1", text)
    if re.search(_SECTION, text):
        if re.search(r"(?m)^[ \t]*EnvironmentFile=", text):
            raise ValueError("this unit has an EnvironmentFile; give that file, or use --pid")
        return re.sub(r"(?m)^(?![ \t]*Environment=).*", "", text)
    return text


def _assignments(text: str) -> Iterator[tuple[str, Value]]:
    position = 0
    while position < len(text):
        start, understood = position, True
        if found := _NO_SETTING.match(text, position):
            position = found.end()
            continue
        if found := _LIST.match(text, position):
            position = found.end()
            while word := _WORD.match(text, position):
                position = word.end()
                (head, literal), *rest = _pieces(word[1])
                name, equals, first = head.partition("=")
                understood &= bool(re.fullmatch(_NAME, name))
                if equals:
                    yield name, [(first, literal), *rest]
        elif found := _ASSIGNMENT.match(text, position):
            position = found.end()
            if text.startswith(("'", '"'), position) and (word := _WORD.match(text, position)):
                position = word.end()
                yield found[1], _pieces(word[1])
            elif not text.startswith(("'", '"'), position):
                line_end = text.find("\n", position) % (len(text) + 1)
                value = re.split(r"[ \t]#", text[position - 1 : line_end])[0][1:].strip()
                position = line_end
                yield found[1], [(value, False)]
        if not (found and understood and (end := _END.match(text, position))):
            raise ValueError(f"line {text.count(chr(10), 0, start) + 1} is not NAME=value")
        position = end.end()


def _pieces(word: str) -> Value:
    runs = re.finditer(rf"""{QUOTED}|(?P<bare>[^'"\\]+)""", word)
    return [(run[run.lastindex or 0], run.lastgroup in ("single", "escaped")) for run in runs]


def _expanded(text: str, known: Mapping[str, str]) -> str:
    size = 0

    def replacement(found: re.Match[str]) -> str:
        nonlocal size
        escaped, plain, braced, operator, other = found.groups()
        value = escaped or known.get(plain or braced)
        if operator:
            is_set = bool(value) if operator.startswith(":") else value is not None
            value = _expanded(other, known) if is_set == operator.endswith("+") else value
        elif value is None and (plain or braced) in _LOADER_TOKENS:
            value = found[0]
        if (size := size + len(value or "")) > MAX_BYTES:
            raise ValueError("a value grows past the limit")
        return value or ""

    return _REFERENCE.sub(replacement, text)
