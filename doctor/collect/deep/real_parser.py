"""`preflight --deep`: replace what was read from the source by what the real parser says."""

from __future__ import annotations

import json
import os

from msgspec import convert
from msgspec.structs import replace

from doctor.collect.deep.trial_process import QUIET
from doctor.collect.runtime.context import Context
from doctor.files import read_text
from doctor.process.child import NoAnswer, Program
from doctor.snapshot.capabilities import Flag, Quantization, ServeParser, Support
from doctor.snapshot.fact import NotKnown, known
from doctor.snapshot.launch_spec import LaunchSpec
from doctor.snapshot.model import Snapshot

_LISTS = ("architectures", "reasoning_parsers", "tool_parsers", "cache_dtypes")


def ask_parser(
    snapshot: Snapshot, command: LaunchSpec, context: Context, timeout: float
) -> tuple[Snapshot, str | None]:
    """With the parser's complaint about these arguments, if it has one."""
    script = read_text(os.path.join(os.path.dirname(__file__), "parser_script.py"))
    python = snapshot.interpreter.require().executable
    words = [python, "-B", "-c", script, command.entry, *command.arguments]
    try:
        answer = json.loads(Program(words, timeout, {**context.env, **QUIET}, context.cwd).output())
    except (NoAnswer, ValueError) as error:
        why = context.without_private(str(error))
        raise NotKnown(f"the real parser did not answer: {why}", failed=True) from None
    parser = snapshot.vllm_parser.value or ServeParser(())
    support = snapshot.vllm_support.value or Support()
    read = {flag.name: flag for flag in parser.flags}
    flags = []
    for real in answer["flags"]:
        flag = convert(real, Flag)
        fields = {key: getattr(flag, key) for key in real}
        flags.append(replace(read.get(flag.name, flag), **fields, serve_only=False))
    lists = {key: tuple(answer[key]) or getattr(support, key) for key in _LISTS}
    methods = answer["quantizations"] or support.quantizations
    limits = {name: support.quantizations.get(name, Quantization()) for name in methods}
    parser = ServeParser(tuple(flags), parser.requires, from_the_parser=True)
    support = replace(support, **lists, quantizations=limits)
    return replace(snapshot, vllm_parser=known(parser), vllm_support=known(support)), answer[
        "rejection"
    ]
