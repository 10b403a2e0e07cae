"""What a launch's file gives it, compared with what its flags ask for."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from posixpath import normpath

from doctor.analysis.launch.release import launch_facts
from doctor.analysis.launch.settings import gpus_wanted, launch_flags, model_name, settings_of
from doctor.data.flags import USUAL_PORT
from doctor.snapshot.deployment import is_unknown
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

VISIBLE = "CUDA_VISIBLE_DEVICES"


def given_variables(snapshot: Snapshot) -> dict[str, str]:
    """As the file has them, with their placeholders."""
    command = launch_facts(snapshot).command
    return command.container.env if command.container else command.env


def variable(snapshot: Snapshot, name: str) -> str | None:
    """Raises `NotKnown` if it is set to something unknown."""
    value = given_variables(snapshot).get(name)
    if value is not None and is_unknown(value):
        raise NotKnown(f"{name} is {value}, which is not known")
    return value


def server_port(snapshot: Snapshot) -> int | None:
    """None if the launch listens on no fixed port. Raises `NotKnown`."""
    flags = launch_flags(snapshot)
    if flags.switch("--headless") or flags.text("--uds") or flags.text("--port") == "0":
        return None
    if "--port" not in flags and launch_facts(snapshot).command.entry == "image":
        raise NotKnown("the image's entrypoint may choose the port")
    return flags.count("--port") or USUAL_PORT


def shared_port(one: Snapshot, other: Snapshot) -> int | None:
    """A port of the host that two containers both take."""
    for (address, port), (its_address, its_port) in product(_host_ports(one), _host_ports(other)):
        if port == its_port and (address == its_address or not (address and its_address)):
            return port
    return None


def _host_ports(snapshot: Snapshot) -> tuple[tuple[str, int], ...]:
    if not (container := snapshot.container):
        return ()
    with suppress(NotKnown):
        if container.host_network and (port := server_port(snapshot)):
            return (("", port),)
    return container.published


def host_gpus(snapshot: Snapshot) -> tuple[str, ...]:
    """The host's numbers for the GPUs that the launch takes. Raises `NotKnown`.

    Docker gives a container that asks for a count the first GPUs, whoever has them already.
    """
    deployment, container = snapshot.deployment, snapshot.container
    if deployment and (deployment.other_hardware or deployment.gpus.optional() == 0):
        return ()
    flags, passed = launch_flags(snapshot), (container and container.gpus) or ""
    wanted = min(gpus_wanted(snapshot, settings_of(snapshot)), 1024)
    if "--device-ids" in flags:
        raise NotKnown("which GPUs --device-ids names is not known")
    ids = sorted(passed[7:].split(","), key=_by_number) if passed.startswith("device=") else None
    if (visible := variable(snapshot, VISIBLE)) is None:
        return tuple(ids or map(str, range(wanted)))[:wanted]
    names = [name.strip() for name in visible.split(",") if name.strip()][:wanted]
    by_position = {str(position): name for position, name in enumerate(ids or ())}
    return tuple(by_position.get(name, name) for name in names)


def _by_number(name: str) -> tuple[int, str]:
    return len(name), name


def is_within(path: str, folders: Iterable[str]) -> str | None:
    """The longest of the folders that holds a path."""
    holding = (f for f in folders if f"{normpath(path)}/".startswith(f"{f.rstrip('/')}/"))
    return max(holding, key=len, default=None)


def home_of(snapshot: Snapshot) -> str:
    """Raises `NotKnown` where the image or the host decides."""
    deployment, container = snapshot.deployment, snapshot.container
    if home := variable(snapshot, "HOME") or (deployment and deployment.home):
        return home
    is_root = container and (container.user or "0").partition(":")[0] in ("0", "root")
    if container and container.is_official and is_root and "nonroot" not in container.image:
        return "/root"
    raise NotKnown("the home folder of the launch's user is not known")


def cache_folders(snapshot: Snapshot) -> dict[str, str]:
    """Where a launch writes, by the variable that moves each. Raises `NotKnown`.

    Source: `vllm/envs.py`, `triton/knobs.py` and huggingface_hub's `constants.py`.
    """

    def folder(name: str, parent: str, below: str, in_home: str) -> str:
        if given := variable(snapshot, name):
            return given
        moved = variable(snapshot, parent)
        return f"{moved}/{below}" if moved else f"{home_of(snapshot)}/{in_home}"

    folders = {
        "VLLM_CACHE_ROOT": folder("VLLM_CACHE_ROOT", "XDG_CACHE_HOME", "vllm", ".cache/vllm"),
        "TRITON_CACHE_DIR": folder("TRITON_CACHE_DIR", "TRITON_HOME", ".triton", ".triton"),
        "TMPDIR": variable(snapshot, "TMPDIR") or "/tmp",
    }
    if is_from_the_hub(model_name(snapshot) or ""):
        named = launch_flags(snapshot).text("--download-dir") or variable(snapshot, "HF_HUB_CACHE")
        named = named or variable(snapshot, "HUGGINGFACE_HUB_CACHE")
        folders["HF_HOME"] = named or (
            folder("HF_HOME", "XDG_CACHE_HOME", "huggingface", ".cache/huggingface") + "/hub"
        )
    return folders


def is_from_the_hub(model: str) -> bool:
    """Whether a name has the form of an id there."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(?::\w+)?", model))
