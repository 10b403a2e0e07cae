"""The options of a launch that an error is about."""

import re

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.refusals import Refusal
from doctor.data.release_index.launch import contents, having
from doctor.data.release_index.refusals import Test

FLAG_IN_TEXT = r"(?<![\w-])(--[A-Za-z][\w.-]{0,60})"
PARSER_ERROR = re.compile(r"(\S+)(?: \w+)?: error: (?:argument|unrecognized|the following)")
CHECK_ARGUMENTS = ("config", "engine/arg_utils.py", "cli_args.py", "cli/serve.py", "platforms/")
_FEATURES = {
    "spec_decode/": "--speculative-config",
    "kv_transfer/": "--kv-transfer-config",
    "attention/backend": "--attention-backend",
    "tool_parsers/": "--tool-call-parser",
    "reasoning/": "--reasoning-parser",
}
"""Folders whose code a flag brings in."""
_TOO_GENERAL = ("--config", "--attention-config", "--kernel-config", "--generation-config")
_OF_A_VALUE = re.compile(r"^ValueError: .* must be |could not locate|appears path-like")
_LIMIT = re.compile(
    r"(?i)NotImplementedError|not (?:\w+ ){0,2}(?:support|implemented|allowed|compatible|valid)"
    r"|unsupported|incompatible|only (?:\w+ ){0,2}(?:support|used)|no longer|Invalid attention"
)


def options_named(text: str) -> list[str]:
    """The flags that a message names, as flags or by their Python names."""
    flags = [flag.rstrip(".") for flag in re.findall(FLAG_IN_TEXT, text)]
    spelt = ("--" + name.replace("_", "-") for name in re.findall(r"(?<![\w./-])[a-z]+_\w+", text))
    return list(dict.fromkeys([*flags, *(flag for flag in spelt if having("spellings", flag))]))


def options_refused(ctx: MatchContext, refusal: Refusal) -> dict[str, Test]:
    """Those in the statement's conditions, or else those that its message or its folder names."""
    site = refusal.site
    if site.options:
        return site.options
    message = ctx.text.partition("[type=")[0][:600]
    # Elsewhere a name such as `block_size` is as often a tensor's.
    checks_arguments = site.module.startswith(CHECK_ARGUMENTS)
    named = options_named(message) if checks_arguments else re.findall(FLAG_IN_TEXT, message)
    if named or not (states_a_limit(message) or _OF_A_VALUE.search(message)):
        return {option.rstrip("."): "value" for option in named}
    if site.function == "get_attn_backend_cls":
        return {"--attention-backend": "value"}
    features = _features_named(ctx.entry.text[:300], refusal.version)
    features = features or [flag for folder, flag in _FEATURES.items() if folder in site.module]
    return {flag: "on" if flag.startswith("--enable-") else "value" for flag in features}


def states_a_limit(text: str) -> bool:
    """Whether a message says that something is not allowed, and not that something went wrong."""
    return bool(_LIMIT.search(text))


def _features_named(message: str, version: str) -> list[str]:
    """The flags whose names a message has as words: `sleep mode` for `--enable-sleep-mode`."""
    words, named = f" {' '.join(re.findall('[a-z]+', message.lower()))} ", []
    for flag in contents("flags", version):
        feature = re.sub(r"^--(?:enable-)?|-(?:size|config)$", "", flag).replace("-", " ")
        is_distinct = " " in feature or flag.startswith("--enable-") or flag.endswith("-config")
        if is_distinct and f" {feature}{'' if ' ' in feature else ' '}" in words:
            named.append(flag)
    return [flag for flag in named if flag not in _TOO_GENERAL]
