"""Whether a requirement's marker holds.

Importing and running packaging's parser takes a tenth of a check, and nearly every marker is made
of plain comparisons. Only the others go to it. The tests hold the two to the same answers.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from packaging.specifiers import Specifier

from doctor.snapshot.packages import normalized

_COMPARISON = re.compile(r"""\b([a-z_]+) *(==|!=|<=|>=|<|>) *(?:"([\w.*-]*)"|'([\w.*-]*)')""")
_VERSIONS = ("python_version", "python_full_version")
_WORDS = (
    *("implementation_name", "os_name", "platform_machine", "platform_python_implementation"),
    *("platform_system", "sys_platform"),
)
_YES, _NO = "\x01", "\x02"
_FLAT = rf" *[{_YES}{_NO}](?: +(?:and|or) +[{_YES}{_NO}])* *"


def marker_holds(marker: str, values: Mapping[str, str]) -> bool:
    """Raises `ValueError` for one that is malformed."""
    text = _COMPARISON.sub(lambda found: _compared(found, values), marker)
    count = 1
    while count:
        text, count = re.subn(rf"\(({_FLAT})\)", lambda found: _reduced(found[1]), text)
    if re.fullmatch(_FLAT, text):
        return _reduced(text) == _YES
    from packaging.markers import Marker

    return Marker(marker).evaluate(dict(values))


def _compared(found: re.Match[str], values: Mapping[str, str]) -> str:
    name, operator, literal = found[1], found[2], found[3] or found[4] or ""
    value = values.get(name, "")
    if name in _VERSIONS and all(re.fullmatch(r"\d+(\.\d+)*", v) for v in (value, literal)):
        holds = Specifier(operator + literal).contains(value)
    elif name == "extra" and operator == "==":
        holds = normalized(value) == normalized(literal)
    elif name in _WORDS and value[:1].isalpha() and operator in ("==", "!="):
        holds = (value == literal) == (operator == "==")
    else:
        return found[0]
    return _YES if holds else _NO


def _reduced(flat: str) -> str:
    return _YES if any(_NO not in terms for terms in flat.split("or")) else _NO
