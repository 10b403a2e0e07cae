"""The arguments of a launch, from the line in which vLLM logs them or from a pasted command.

non-default args: {'model': 'Qwen/Qwen3-8B', 'max_model_len': 8192, 'enforce_eager': True}
"""

import ast
import json
import re
import shlex
from contextlib import suppress
from itertools import takewhile

_SECRET = re.compile(r"--(?:api[-_]key|hf[-_]token)")
_LONGEST = 8000


def arguments_in(text: str) -> tuple[str, ...]:
    """Return the words that would follow `vllm serve`, or none if the line does not give them."""
    with suppress(SyntaxError, ValueError, TypeError, RecursionError):
        if logged := re.match(r"non-default args: (\{.*\})$", text[:_LONGEST]):
            return _from_dictionary(ast.parse(logged[1], mode="eval").body)
        if typed := re.search(r"\bvllm serve ([^\n]*[^\\\n])$", text[:_LONGEST]):
            words = takewhile(lambda word: not re.match(r"\d?[|&;<>]", word), shlex.split(typed[1]))
            return _without_secrets(list(words))
    return ()


def _from_dictionary(node: ast.expr) -> tuple[str, ...]:
    if not isinstance(node, ast.Dict):
        return ()
    values = {}
    for key, value in zip(node.keys, node.values, strict=True):
        # A configuration object is logged by its repr, which no flag takes.
        with suppress(ValueError):
            values[str(ast.literal_eval(key or ""))] = ast.literal_eval(value)
    models = [values.pop(name, None) for name in ("model_tag", "model")]
    words = [str(model) for model in models if model][:1]
    for name, given in values.items() if words else ():
        words += _words(name.replace("_", "-"), given)
    return _without_secrets(words)


def _words(name: str, value: object) -> list[str]:
    if value is None:
        return []
    if isinstance(value, bool):
        return [f"--{name}" if value else f"--no-{name}"]
    values = value if isinstance(value, list) else [value]
    return [f"--{name}", *(json.dumps(v) if isinstance(v, dict) else str(v) for v in values)]


def _without_secrets(words: list[str]) -> tuple[str, ...]:
    kept, is_secret = [], False
    for word in words:
        is_secret = bool(_SECRET.match(word)) if word.startswith("-") else is_secret
        kept += [] if is_secret else [word]
    return tuple(kept)
