"""Give a build the indexes that the user's own uv or pip would take, with the logins kept apart."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from doctor.image.values import is_loopback
from doctor.repair.errors import RepairError
from doctor.repair.locks.sources import Sources
from doctor.repair.locks.web import Web
from doctor.snapshot.secrets import without_credentials

_FROM_THE_SHELL = ("APT_MIRROR", "CONDA_CHANNEL", "UV_PYTHON_INSTALL_MIRROR")


class Mirrors(NamedTuple):
    """The build arguments that name the user's indexes and mirrors, and the logins for those."""

    arguments: dict[str, str]
    logins: dict[str, tuple[str, str]]
    """The user and password for each host."""
    on_loopback: bool
    """One of them is on this machine, which a build reaches only through the host's network."""

    def netrc(self) -> str:
        return "".join(_netrc_entry(host, *login) for host, login in self.logins.items())


def mirrors_of(sources: Sources, in_locks: Iterable[str], *, conda: bool) -> Mirrors:
    """Collect the mirrors for a build. `in_locks` are the addresses that its locks name."""
    default, further = _indexes(sources)
    given = {"UV_DEFAULT_INDEX": _remote(default)[:1], "UV_INDEX": _remote(further)}
    given |= {name: _remote([sources.env.get(name, "")]) for name in _FROM_THE_SHELL}
    if not conda:
        del given["CONDA_CHANNEL"]
    addresses = [*(url for urls in given.values() for url in urls), *_remote(in_locks)]
    web = Web(sources)
    logins = {str(urlsplit(url).hostname): login for url in addresses if (login := web.login(url))}
    arguments = {name: without_credentials(" ".join(urls)) for name, urls in given.items() if urls}
    on_loopback = any(is_loopback(urlsplit(url).hostname or "") for url in addresses)
    return Mirrors(arguments, logins, on_loopback)


def _indexes(sources: Sources) -> tuple[list[str], list[str]]:
    """Return the default indexes and the further ones, each in uv's order of precedence."""
    env, settings = sources.env, sources.settings
    listed = [index for index in settings.get("index", ()) if not index.get("explicit")]
    default = [env.get("UV_DEFAULT_INDEX", ""), env.get("UV_INDEX_URL", "")]
    default += [index.get("url", "") for index in listed if index.get("default")]
    further = [*env.get("UV_INDEX", "").split(), *env.get("UV_EXTRA_INDEX_URL", "").split()]
    further += [index.get("url", "") for index in listed if not index.get("default")]
    default.append(settings.get("index-url", ""))
    return default, [*further, *settings.get("extra-index-url", ())]


def _remote(addresses: Iterable[str]) -> list[str]:
    """Keep the HTTP addresses, without their names. A build cannot see this machine's folders."""
    found = (re.fullmatch(r"(?:[\w.-]*=)?(https?://\S+)", a.strip()) for a in addresses)
    return list(dict.fromkeys(address[1] for address in found if address))


def _netrc_entry(host: str, user: str, password: str) -> str:
    # The readers of netrc in pip, uv and apt agree on no way to quote.
    if re.search(r"""[\s"\\]""", user + password):
        raise RepairError(
            f"the login for {host} holds a space, a quote or a backslash; use a token"
        )
    return f"machine {host} login {user} password {password or 'none'}\n"
