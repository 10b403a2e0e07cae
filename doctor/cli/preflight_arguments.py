"""Tell the files that `preflight` is given from the words of a launch."""

import os
import re
from argparse import ArgumentParser, Namespace
from itertools import takewhile

_ONLY_IN_A_LAUNCH = ("serve", "run", "-m")


def with_files(parser: ArgumentParser, arguments: list[str], args: Namespace) -> Namespace:
    """Return `args` with either `files` or `launch`, or exit with a usage error."""
    files: list[str] = []
    while args.launch[:1] != ["--"] and args.launch and (files or _names_files(args.launch)):
        # argparse has left all that follows the first file, options too.
        named = [args.launch[0], *takewhile(lambda word: word[:1] != "-", args.launch[1:])]
        start = len(arguments) - len(args.launch)
        files, arguments = files + named, arguments[:start] + arguments[start + len(named) :]
        args = parser.parse_args(arguments)
    if args.launch[:1] == ["--"]:
        del args.launch[0]
    if args.launch and _names_files(args.launch):
        files, args.launch = files + args.launch, []
    if files and args.launch:
        parser.error("name either files or a launch, and check the other in a second run")
    if not (files or args.launch):
        parser.error(
            "name Python files, or a launch as in: vllm-doctor preflight -- vllm serve MODEL"
        )
    if files and args.exec:
        parser.error("--exec needs a launch, and not files")
    if args.vllm is not None and args.deep:
        parser.error("--deep runs the installed vLLM, so it cannot be used with --vllm")
    args.files = files
    return args


def _names_files(words: list[str]) -> bool:
    """A folder may be called `vllm`, `docker` or `env`, so a launch's own words have a say."""
    first = words[0]
    if not os.path.exists(first):
        return first.endswith((".py", "/")) and not re.search(r"[=\s]", first)
    is_launch = any(word in _ONLY_IN_A_LAUNCH for word in words[1:])
    return first.endswith((".py", "/")) or not is_launch or all(map(os.path.isdir, words))
