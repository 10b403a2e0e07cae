"""The form in which the tables of traits describe a piece of vLLM's source."""

from typing import NamedTuple


class CodePattern(NamedTuple):
    """One statement or expression to look for in a package's syntax trees.

    Whatever it leaves out may be anything: a call's further arguments, base classes, an assigned
    value, the other statements of a block. `...` stands for any expression, and `*` in a string for
    any text.
    """

    modules: tuple[str, ...]
    """Every module in which some release has it."""
    code: str
    top_level: bool = False
    """Whether it counts only as a statement of the module itself, or of a `try` there."""
