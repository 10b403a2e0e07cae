"""Variables that `vllm-doctor fix` mends for this venv, each time that its Python starts.

`vllm-doctor fix --rollback` takes this away, and so does deleting vllm_doctor_variables.pth.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

# With "was", a mend replaces only that value, so that a later choice of the launch stands.
# With "drop" and "first", it edits a list of folders. None stands for unset.
# With "drivers", it holds only on those branches of NVIDIA's driver.
MENDS: "list[dict[str, Any]]" = []

_RESTARTED = "VLLM_DOCTOR_RESTARTED"
DRIVER_VERSION = "/sys/module/nvidia/version"


def holds_indices(env: "Mapping[str, str]") -> bool:
    return any(e.strip()[:1].isdigit() for e in env.get("CUDA_VISIBLE_DEVICES", "").split(","))


def is_another_driver(branches: "list[int]") -> bool:
    """A forward-compatibility libcuda would stop CUDA there, as after an update of the driver."""
    try:
        with open(DRIVER_VERSION) as file:
            return int(file.read().partition(".")[0]) not in branches
    except (OSError, ValueError):
        return False


def entries(name: str, value: "str | None") -> "list[str]":
    if name == "LD_PRELOAD":
        return (value or "").replace(":", " ").split()
    return value.split(":") if value else []


def changes(mends: "list[dict[str, Any]]", env: "Mapping[str, str]") -> "dict[str, str | None]":
    changed: "dict[str, str | None]" = {}
    for mend in mends:
        name = mend["name"]
        value = changed.get(name, env.get(name))
        if mend.get("unless_indices") and holds_indices(env):
            continue
        if "drivers" in mend and is_another_driver(mend["drivers"]):
            continue
        if "drop" in mend:
            before = entries(name, value)
            first = mend["first"]
            after = first + [entry for entry in before if entry not in mend["drop"] + first]
            changed[name] = value if after == before else ":".join(after) or None
        elif mend.get("always") or value == mend["was"]:
            changed[name] = mend["value"]
    return {name: value for name, value in changed.items() if value != env.get(name)}


def _apply() -> None:
    restarted = os.environ.pop(_RESTARTED, None) == str(os.getpid())
    changed = changes(MENDS, os.environ)
    for name, value in changed.items():
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value
    # The loader and Python have read these already, so Python starts over, as the same process.
    if not restarted and any(name.startswith(("LD_", "PYTHON")) for name in changed):
        try:
            if os.path.samefile("/proc/self/exe", sys.executable):
                with open("/proc/self/cmdline", "rb") as file:
                    arguments = file.read().split(b"\0")[1:-1]
                env = {**os.environ, _RESTARTED: str(os.getpid())}
                os.execve(sys.executable, [os.fsencode(sys.executable), *arguments], env)
        except OSError as error:
            sys.stderr.write("vllm_doctor_variables: cannot restart Python: %s\n" % error)


if __name__ == "vllm_doctor_variables":
    _apply()
