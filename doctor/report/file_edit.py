"""The diff of a file that `fix` will edit."""

from difflib import unified_diff
from itertools import islice

from doctor.repair.plan import FileEdit
from doctor.report.page import BOLD, DIM, Page
from doctor.snapshot.secrets import without_credentials
from doctor.text import decode

_MOST_LINES = 60
_STYLES = {"+": "green", "-": "red", "@": DIM}


def write_edit(edit: FileEdit, page: Page, *, verbose: bool) -> None:
    """Unless `verbose`, a generated file is only summed up, and hashes are left out."""
    page.blank()
    page.paragraph(f"Edit {edit.path}" + (f": {edit.summary}" if edit.summary else ""), BOLD)
    if edit.summary and not verbose:
        return
    before, after = (
        [line for line in decode(data).splitlines() if verbose or not _is_a_hash(line)]
        for data in (edit.before, edit.after)
    )
    # The first two lines would name the files.
    lines = list(islice(unified_diff(before, after, n=1, lineterm=""), 2, None))
    for line in lines if verbose else lines[:_MOST_LINES]:
        page.verbatim(without_credentials(line), _STYLES.get(line[0]))
    if lines[_MOST_LINES:] and not verbose:
        page.paragraph(f"and {len(lines) - _MOST_LINES} more lines (--verbose)", DIM, lead="    ")


def _is_a_hash(line: str) -> bool:
    return line.lstrip().startswith("--hash")
