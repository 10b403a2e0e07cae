"""Values that were meant as JSON."""

import json
import re
from ast import literal_eval


def as_json(given: str) -> str | None:
    """The JSON that a Python dict, `name=number` pairs, or an object without its quotes meant."""
    given = given[1:-1] if given[:1] in "'\"" and given[-1:] == given[:1] else given
    if re.fullmatch(r"\w+=\d{1,9}(?:,\w+=\d{1,9})*", given):
        return json.dumps({name: int(n) for name, n in re.findall(r"(\w+)=(\d+)", given)})
    if "\\" in given:
        return None
    given = given.translate(dict.fromkeys((0x2018, 0x2019, 0x201C, 0x201D), '"'))
    if not re.search("['\"]", given):
        given = re.sub(r"[^\s{}\[\]:,]+", _quoted, given)
    words = {"true": "True", "false": "False", "null": "None"}
    in_python = re.sub(r"(?<=[:\s])(true|false|null)(?=\s*[,}\]])", lambda m: words[m[1]], given)
    try:
        value = literal_eval(in_python)
        return json.dumps(value) if isinstance(value, (dict, list)) else None
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def _quoted(word: re.Match[str]) -> str:
    is_literal = re.fullmatch(r"-?[\d.]+(?:e-?\d+)?|[Tt]rue|[Ff]alse|null|None", word[0])
    return word[0] if is_literal else f'"{word[0]}"'
