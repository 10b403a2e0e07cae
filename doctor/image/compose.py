"""Write `compose.yaml`. Source: the Compose Specification, with its build and deploy parts."""

import json
from collections.abc import Iterable

from doctor.image.container_run import TOKENS, ContainerRun
from doctor.image.dockerfile import Recipe

_FROM_THE_SHELL = (
    "APT_MIRROR",
    "CA_CERT",
    "UV_DEFAULT_INDEX",
    "UV_INDEX",
    "UV_PYTHON_INSTALL_MIRROR",
)


def compose(launch: ContainerRun, recipe: Recipe) -> str:
    """Return the text of a Compose file that builds the image and starts it as `launch` says."""
    passed = (
        [*_FROM_THE_SHELL, "CONDA_CHANNEL"] if recipe.stack.uses_conda_forge else _FROM_THE_SHELL
    )
    ids, groups = launch.gpus
    gids = [str(group.gid) for group in groups]
    lines = [
        "# Written by `vllm-doctor docker`. Start it with `docker compose up`.",
        "# A name with no value takes the shell's, so no token is written here.",
        "services:",
        "  vllm:",
        f"    image: {_text(launch.image)}",
        f"    platform: {_text(recipe.stack.platform)}",
        "    pull_policy: never",
        "    build:",
        "      context: .",
        "      args:",
        *(f"        {name}:" for name in passed),
        *(f"        {name}: {_text(value)}" for name, value in recipe.arguments.items()),
        *(f"    # For {f.id}; see `vllm-doctor rules {f.id}`." for f in launch.findings),
        f"    command: {_list(launch.command)}",
        "    environment:",
        *(f"      {name}:" for name in TOKENS),
        *(f"      {name}: {_text(value)}" for name, value in launch.env.items()),
        f"    ports: {_list([str(launch.published)])}",
        "    # vLLM's workers and NCCL need more shared memory than the default 64 MiB.",
        "    ipc: host",
        "    init: true",
        *(
            ["    # Only these may open /dev/nvidia*.", f"    group_add: {_list(gids)}"]
            if gids
            else ()
        ),
        "    volumes:",
        *(f"      - {_text(f'{name}:{path}')}" for name, path in launch.volumes.items()),
        "    deploy:",
        "      resources:",
        "        reservations:",
        "          devices:",
        "            - driver: nvidia",
        f"              {f'device_ids: {_list(ids)}' if ids else 'count: all'}",
        "              capabilities: [gpu]",
        "volumes:",
        *(f"  {name}:\n    name: {name}" for name in launch.volumes),
    ]
    return "\n".join(lines) + "\n"


def _text(value: str) -> str:
    """A JSON string is a YAML string. Compose reads `$$` as one `$`."""
    return json.dumps(value.replace("$", "$$"), ensure_ascii=False)


def _list(values: Iterable[str]) -> str:
    return f"[{', '.join(map(_text, values))}]"
