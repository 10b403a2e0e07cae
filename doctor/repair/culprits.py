"""Which packages to move so that vLLM starts: those that its error blames, or else the fewest."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence

from doctor.repair.venvs.records import read_records
from doctor.snapshot.packages import Distribution, normalized
from doctor.snapshot.trials import Trial

_MOST_SUSPECTS = 3


def blamed(failure: Trial, packages: Iterable[Distribution]) -> list[str]:
    """Return those that the message names, and then the owners of the frames, innermost first."""
    owners: dict[str, list[str]] = {}
    for package in packages:
        (record,) = read_records([package.metadata_path]).values()
        tops = {os.path.relpath(path, package.location).partition("/")[0] for path in record}
        for name in {package.name, *(normalized(top.partition(".")[0]) for top in tops)} - {""}:
            owners.setdefault(name, []).append(package.name)
    message = " ".join(line for line in failure.detail if not line.startswith("at /"))
    paths = [frame.path for frame in reversed(failure.frames)]
    words = re.findall(r"[\w-]+", re.sub(r"\(?/\S+", "", message))
    words += [top for path in paths for top in re.findall(r"-packages/([\w-]+)", path)[-1:]]
    return list(dict.fromkeys(name for w in words for name in owners.get(normalized(w), ())))


def fewest_moves(
    movable: Sequence[str], suspects: Sequence[str], starts: Callable[[Collection[str]], bool]
) -> list[str] | None:
    """Return packages that make it start once they move, and of which none can be left out.

    None if it fails even with all of `movable` moved. It is known to fail with none.
    """
    for suspect in [name for name in suspects if name in movable][:_MOST_SUSPECTS]:
        if starts([suspect]):
            return [suspect]
    return _needed([], list(movable), starts) if movable and starts(movable) else None


def _needed(
    moved: list[str], names: list[str], starts: Callable[[Collection[str]], bool]
) -> list[str]:
    """It fails with `moved` alone, and starts once `names` move too."""
    if len(names) == 1:
        return names
    first, second = names[: len(names) // 2], names[len(names) // 2 :]
    for half in (first, second):
        if starts(moved + half):
            return _needed(moved, half, starts)
    of_first = _needed(moved + second, first, starts)
    return of_first + _needed(moved + of_first, second, starts)
