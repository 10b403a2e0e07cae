"""Which lines of a log are pip's or uv's errors."""

import re

from doctor.analysis.logs.context import MatchContext

_BY_UV = re.compile(
    r"(?:\N{MULTIPLICATION SIGN}|error:) (?:No solution found|Distribution `|Request failed"
    r"|Failed to (?:fetch|download|install|prepare|build|resolve))"
)
_BY_PIP = re.compile(
    r"Could not (?:find a version|install|build wheels)|No matching distribution|Cannot install"
    r"|ResolutionImpossible|Failed (?:building|to build)|HTTP error \d"
    r"|error: (?:subprocess-exited|metadata-generation|externally-managed|resolution-too)"
    r"|THESE PACKAGES DO NOT MATCH|Cannot uninstall|Package '\S+' requires a different"
    r"|pip\._|\S+\.whl is not a supported wheel"
)


def installer_of(ctx: MatchContext) -> str | None:
    """`uv` or `pip`, if this entry is in the words of one of them."""
    if _BY_UV.search(ctx.entry.text):
        return "uv"
    return "pip" if _BY_PIP.match(ctx.entry.text) or ctx.within("/pip/_") else None
