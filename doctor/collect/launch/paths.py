"""Where the files that a launch names are on this machine, be it in a container or not."""

import os
from posixpath import join, normpath

from doctor.collect.runtime.context import Context
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.launch_spec import Container

_HUB_FOLDERS = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN_PATH")
# They belong to the host's network, which the container is on too.
_NETWORK = ("_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "_CA_BUNDLE")
_NOWHERE = "/nonexistent"


def on_host(path: str, context: Context, container: Container | None) -> str:
    """Return where a launch's path is on this machine. Raises `NotKnown` if no mount holds it."""
    if container is None:
        return context.absolute(path)
    inside = normpath(join(container.workdir or "/", path))
    mounts = (m for m in container.mounts if f"{inside}/".startswith(f"{m.target}/"))
    mount = max(mounts, key=lambda m: len(m.target), default=None)
    if not (mount and mount.source.startswith(("/", ".", "~"))):
        raise NotKnown(f"{path} is in the image or a volume, which is not read")
    return context.absolute(os.path.expanduser(mount.source) + inside[len(mount.target) :])


def on_host_or_nowhere(path: str, context: Context, container: Container | None) -> str:
    """Do as `on_host` does, but return a path that does not exist instead of raising."""
    try:
        return on_host(path, context, container)
    except NotKnown:
        return _NOWHERE


def hub_context(context: Context, container: Container | None) -> Context:
    """Return the context in which the hub's client finds the cache and token that vLLM would."""
    if container is None:
        return context
    env = {name: value for name, value in context.env.items() if name.upper().endswith(_NETWORK)}
    # `HF_HOME` in huggingface_hub's constants.py.
    caches = container.env.get("XDG_CACHE_HOME", f"{container.env.get('HOME', '/root')}/.cache")
    env |= {"HF_HOME": f"{caches}/huggingface", **container.env}
    if "HUGGINGFACE_HUB_CACHE" not in env:
        env.setdefault("HF_HUB_CACHE", f"{env['HF_HOME']}/hub")
    for name in env.keys() & _HUB_FOLDERS:
        env[name] = on_host_or_nowhere(env[name], context, container)
    return context._replace(env=env)


def has_ray_cluster(context: Context) -> bool:
    """Source: `get_ray_address_file` in `ray/_private/utils.py`; `ray start` writes the file."""
    scratch = context.env.get("RAY_TMPDIR") or context.env.get("TMPDIR") or "/tmp"
    return "RAY_ADDRESS" in context.env or os.path.exists(f"{scratch}/ray/ray_current_cluster")
