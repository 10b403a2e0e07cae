"""Read a file of variables: for systemd, Docker or a shell, or the output of `env`."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Mapping

from dotenv.parser import parse_stream

from doctor.probes.context import NoContext
from doctor.snapshot.encoding import decode

MAX_BYTES = 1 << 20

_NAME = r"[A-Za-z_][\w.-]*"
_REFERENCE = re.compile(r"\\(\$)|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?:(:?-)([^{}]*))?\}")
# Comments of systemd, a Markdown fence, and a shell's options.
_NO_SETTING = r"(?m)^[ \t]*(?:;|```|set [-+]).*$"
_EXPORTED_FUNCTION = r"(?ms)^BASH_FUNC_[^=\n]*=\(\) \{.*?^\}$"


def read_env_file(path: str, outer: Mapping[str, str]) -> dict[str, str]:
    """`outer` supplies the variables that the file refers to without setting them."""
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than the {MAX_BYTES >> 20} MiB limit")
        return parse_variables(data, outer)
    except OSError as error:
        raise NoContext(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise NoContext(f"cannot read {path}: {error}") from None


def parse_variables(data: bytes, outer: Mapping[str, str]) -> dict[str, str]:
    text = decode(data)
    if "\0" in text:
        # /proc/PID/environ, or `env -0`: nothing is quoted.
        entries = [entry.partition("=") for entry in text.split("\0") if entry.strip()]
        if not entries or not all(equals and name.isprintable() for name, equals, _ in entries):
            raise ValueError("it is not a text file")
        return {name: value for name, _, value in entries if name}
    variables: dict[str, str] = {}
    size = 0
    for line, name, value, literal in _assignments(text):
        if not literal:
            value = _expanded(value, {**outer, **variables}) if "$" in value else value
            home = variables.get("HOME") or outer.get("HOME", "~")
            value = home + value[1:] if value.startswith("~/") else value
        if (size := size + len(value)) > 2 * MAX_BYTES:
            raise ValueError(f"its values grow past the limit at line {line}")
        variables[name] = value
    return variables


def _assignments(text: str) -> Iterator[tuple[int, str, str, bool]]:
    text = re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")
    text = re.sub("[\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\x1a]", "", text)
    text = re.sub(_EXPORTED_FUNCTION, lambda found: "\n" * found[0].count("\n"), text)
    text = re.sub(_NO_SETTING, "", text)
    text = re.sub(r"(?m)^([ \t]*)declare -x ", r"\1export ", text).replace("\\\n", "")
    for binding in parse_stream(io.StringIO(text)):
        source = binding.original.string
        line = binding.original.line + source[: -len(source.lstrip()) or None].count("\n")
        if binding.key is None and not binding.error:
            continue
        if binding.value is None and re.fullmatch(rf"\s*(?:export +)?{_NAME}\s*", source):
            # Docker passes such a name on from outside, and `export NAME` sets nothing.
            continue
        if binding.error or binding.value is None or not re.fullmatch(_NAME, binding.key or ""):
            # The line is not shown: it may hold a secret.
            raise ValueError(f"line {line} is not NAME=value")
        literal = source.partition("=")[2].lstrip().startswith("'")
        yield line, binding.key or "", binding.value, literal


def _expanded(value: str, known: Mapping[str, str]) -> str:
    size = 0

    def replacement(found: re.Match[str]) -> str:
        nonlocal size
        escaped, plain, braced, operator, default = found.groups()
        name = plain or braced
        text = escaped or known.get(name)
        if operator and (text is None or (not text and operator == ":-")):
            text = default
        # The loader's own tokens are for the loader.
        text = found[0] if text is None and name in ("ORIGIN", "LIB", "PLATFORM") else text or ""
        if (size := size + len(text)) > MAX_BYTES:
            raise ValueError("a value grows past the limit")
        return text

    return _REFERENCE.sub(replacement, value)
