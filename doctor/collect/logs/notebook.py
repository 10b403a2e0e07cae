"""What the cells of a saved notebook printed. The format is nbformat 4."""

import re

from msgspec import Struct, json

_OPENING = re.compile(
    r'\s*\{\s*"(?:cells|nbformat)"|\s*\{\s*"metadata"(?=[\s\S]*"(?:kernelspec|colab|nbformat)")'
)
Text = str | list[str]


class _Output(Struct):
    text: Text = ""
    traceback: list[str] = []
    ename: str = ""
    evalue: str = ""


class _Cell(Struct):
    outputs: list[_Output] = []


class _Notebook(Struct):
    cells: list[_Cell]


def is_notebook(start: str) -> bool:
    return bool(_OPENING.match(start, 0, 4096))


def outputs_of(notebook: str) -> str:
    """Return the streams and the errors, without the cells' code. Raises `msgspec.DecodeError`."""
    parts = []
    for cell in json.decode(notebook, type=_Notebook).cells:
        for output in cell.outputs:
            error = output.traceback or [f"{output.ename}: {output.evalue}"] * bool(output.ename)
            parts += ["".join(output.text), *(f"{line}\n" for line in error)]
        parts += ["\n"] if parts and not parts[-1].endswith("\n") else []
    return "".join(parts)
