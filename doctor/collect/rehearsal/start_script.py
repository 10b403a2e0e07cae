"""Start a rehearsal, in a `Session`."""

import importlib
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def rehearse(folder: str, package: str, plan: "dict[str, Any]") -> None:
    """`folder` holds the copy of `child/`, under the name `package`."""
    sys.path.append(folder)
    launch = importlib.import_module(package + ".launch")
    sys.path.remove(folder)
    launch.Launch(globals()["tell"], plan).run(plan["entry"], plan["arguments"])
