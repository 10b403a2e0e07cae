"""How Python prints a traceback. From `traceback.py`, and IPython's `ultratb.py`."""

import re

HEADER = "Traceback (most recent call last)"
CHAINING = ("During handling of the above exception", "The above exception was the direct cause")
FRAME = re.compile(
    r'(?:File )?"?(?P<path>[^"\s][^"]{0,400})", line (?P<number>\d{1,7})(?:,? in (?P<name>\S+))?'
)
NOTEBOOK_FRAME = re.compile(r"File (?P<path>\S{1,400}):(?P<number>\d{1,7}), in (?P<name>[\w.<>]+)")
COLAB_FRAME = re.compile(r"(?P<path>/\S{1,400}\.py)(?P<number>) in (?P<name>[\w<>]+)\(.*")
"""IPython 7 gives the line's number only beside its code."""
CURRENT_LINE = re.compile(r"-+> *(?P<number>\d{1,7}) +(?P<code>.*)")
CLASS = r"(?:[A-Za-z_]\w{0,60}\.){0,9}(?:[A-Za-z_]\w{0,80})?(?:Error|Exception|Interrupt)"
"""Outside a traceback, only such a name is taken for an exception's."""
EXCEPTION = re.compile(rf"(?P<name>{CLASS})(?:\(\w+\))?(?::(?: |$)|$)")
ANY_EXCEPTION = re.compile(r"(?P<name>(?:\w{1,60}\.){0,9}(?:_?[A-Z]\w*[a-z]\w*|\w*error))(?:: |$)")


def frame_in(text: str) -> re.Match[str] | None:
    """Match a traceback's `File ...` line, with the groups `path`, `number` and `name`."""
    if '", line ' in text:
        return FRAME.match(text, max(text.find('File "'), 0))
    return NOTEBOOK_FRAME.match(text) if text.startswith("File ") else COLAB_FRAME.match(text)
