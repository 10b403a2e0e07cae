"""The quoting that a shell command and a file of variables have in common."""

QUOTED = r"""'(?P<single>[^']*)'|"(?P<double>(?s:\\.|[^"\\])*)"|\\(?P<escaped>(?s:.))"""
"""A quoted string or an escaped character. A shell expands only what is in `double`."""
