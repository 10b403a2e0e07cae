"""Where packages come from: uv's own settings, and pip's where uv has none.

Sources: "Configuration" in pip's manual; "Configuration files" and "Environment variables" in uv's.
"""

from __future__ import annotations

import configparser
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from msgspec import DecodeError, toml

from doctor.repair.errors import RepairError
from doctor.repair.locks.settings import (
    merge_tables,
    read_settings,
    replacement_settings,
    with_absolute_paths,
)

# These would aim uv at another environment, or change what a lock holds.
_DROPPED_PREFIXES = (
    "CONDA_PREFIX",
    "VIRTUAL_ENV",
    "PYTHON",
    "UV_BUILD_CONSTRAINT",
    "UV_CONSTRAINT",
    "UV_EXCLUDE",
    "UV_FROZEN",
    "UV_LOCKED",
    "UV_NO_BINARY",
    "UV_NO_INSTALLER_METADATA",
    "UV_NO_VERIFY_HASHES",
    "UV_OVERRIDE",
    "UV_PRERELEASE",
    "UV_PROJECT",
    "UV_QUIET",
    "UV_REQUIRE_HASHES",
    "UV_RESOLUTION",
    "UV_SYSTEM_PYTHON",
    "UV_TORCH_BACKEND",
    "UV_VENV_",
    "UV_WORKING_DIR",
)
_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
_INDEX_KEYS = ("index", "index-url", "extra-index-url", "find-links", "no-index")
_UV_NAMES_OF_PIP_KEYS = {
    "cert": ("SSL_CERT_FILE",),
    "client-cert": ("SSL_CLIENT_CERT",),
    "trusted-host": ("UV_INSECURE_HOST",),
    "proxy": ("HTTPS_PROXY", "HTTP_PROXY"),
}


class Sources(NamedTuple):
    """The indexes, folders, proxies and certificates that uv is run with."""

    env: dict[str, str]
    """uv's variables, pip's settings among them. As flags, `ps` would show their passwords."""
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    offline: bool = False
    settings: Mapping[str, Any] = {}
    """The index settings in uv's files, the nearest file's first."""
    without_extras: Sources | None = None
    """The same without pip's extra indexes and folders, if it has any."""
    config: Mapping[str, Any] | None = None
    """The settings for `uv pip`, if its own files hold harmful ones."""
    announce: Callable[[str], object] = lambda _: None
    """Told of an address outside the package index, before it is contacted."""

    @property
    def flags(self) -> list[str]:
        # uv splits the value at commas, and reads them back from an address.
        addresses = (
            Path(link).absolute().as_uri() if "," in link and "://" not in link else link
            for link in self.find_links
        )
        links = [f"--find-links={address}" for address in addresses]
        return [*links, "--no-index"] if self.no_index else links

    def indexes(self) -> list[str]:
        """Return every address that the user gave, which may hold a password."""
        links = self.env.get("UV_FIND_LINKS", "").replace(",", " ").split()
        return list(filter(None, (*links, *self._named_indexes(), *self.find_links)))

    def package_indexes(self) -> list[str]:
        """Return the addresses of the remote indexes that the user gave, without their names."""
        addresses = (split_index_name(index)[1] for index in self._named_indexes())
        return [] if self.no_index else [a for a in addresses if not is_local(a)]

    def _named_indexes(self) -> list[str]:
        given = [word for name in _INDEX_VARIABLES for word in self.env.get(name, "").split()]
        given += [self.settings.get("index-url", ""), *self.settings.get("extra-index-url", ())]
        named = [f"{i.get('name', '')}={i.get('url', '')}" for i in self.settings.get("index", ())]
        return [*given, *named]


def read_sources(
    environ: Mapping[str, str],
    cwd: str,
    venv: str | None = None,
    find_links: Sequence[str] = (),
    offline: bool = False,
) -> Sources:
    """Read the settings that uv and pip would find. `venv` may hold a `pip.conf` of its own."""
    env = {k: v for k, v in environ.items() if not k.startswith(_DROPPED_PREFIXES)}
    env.pop("UV_PYTHON", None)
    if env.get("UV_LINK_MODE") == "symlink":
        # Cleaning the cache would then break the venv, and the one kept for a rollback.
        del env["UV_LINK_MODE"]
    pip, whole = _pip_settings(environ, venv), _uv_settings(environ, cwd)
    for_pip = merge_tables([whole.get("pip", {}), whole])
    settings = {key: for_pip[key] for key in _INDEX_KEYS if for_pip.get(key)}
    for key, names in _UV_NAMES_OF_PIP_KEYS.items():
        for name in names:
            if pip.get(key) and not (env.get(name) or env.get(name.lower())):
                env[name] = " ".join(pip[key].split()) if key == "trusted-host" else pip[key]
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if environ.get(name):
            env.setdefault("SSL_CERT_FILE", environ[name])
    links = [link if "://" in link else os.path.join(cwd, link) for link in find_links]
    for link in links:
        if not _exists(link):
            raise RepairError(f"--find-links {link} does not exist")
    offline = offline or _is_on(env.get("UV_OFFLINE", ""))
    no_index = offline and bool(links)
    if offline:
        env["UV_OFFLINE"] = "1"
    own = Sources(
        env, tuple(links), no_index, offline, settings, config=replacement_settings(whole)
    )
    has_index = no_index or settings or any(map(env.get, (*_INDEX_VARIABLES, "UV_FIND_LINKS")))
    return own if has_index else _with_pips_indexes(own, pip)


def sources_to_publish_from() -> Sources:
    """Read only uv's settings, so that pip's folders of local wheels stay out of shipped files."""
    return read_sources({**os.environ, "PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": ""}, "/")


def _with_pips_indexes(own: Sources, pip: Mapping[str, str]) -> Sources:
    env = own.env | ({"UV_DEFAULT_INDEX": pip["index-url"]} if pip.get("index-url") else {})
    plain = own._replace(env=dict(env), no_index=_is_on(pip.get("no-index", "")))
    links = filter(_exists, map(os.path.expanduser, pip.get("find-links", "").split()))
    if extras := list(filter(_exists, pip.get("extra-index-url", "").split())):
        # pip takes the best version from any index. uv would stop at the first that has the name.
        env |= {"UV_INDEX": " ".join(extras), "UV_INDEX_STRATEGY": "unsafe-best-match"}
    whole = plain._replace(env=env, find_links=(*own.find_links, *links))
    return plain if whole == plain else whole._replace(without_extras=plain)


def split_index_name(address: str) -> tuple[str, str]:
    """Split uv's `name=address` in two. The name is empty if there is none."""
    named = re.fullmatch(r"([\w.-]*)=(.*)", address)
    return (named[1], named[2]) if named else ("", address)


def is_local(address: str) -> bool:
    return address.startswith("file:") or "://" not in address


def local_path(address: str) -> Path:
    """Return the path that a `file:` address, or a plain path, names."""
    return Path(unquote(urlsplit(address).path) if address.startswith("file:") else address)


def _exists(address: str) -> bool:
    """pip passes over a folder that is missing, where uv would stop."""
    return not is_local(address) or os.path.exists(local_path(address))


def _is_on(value: str) -> bool:
    return value.lower() in ("1", "on", "true", "yes", "y", "t")


def _pip_settings(environ: Mapping[str, str], venv: str | None) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _pip_files(environ, venv):
        try:
            parser.clear()
            parser.read_string(read_settings(path), str(path))
        except OSError:
            continue
        except configparser.Error:
            # Its message would quote the line, password and all.
            raise RepairError(f"pip's settings in {path} cannot be read as an INI file") from None
        for name, values in sections.items():
            items = parser.items(name) if parser.has_section(name) else ()
            values |= {key.removeprefix("--").replace("_", "-"): value for key, value in items}
    variables = {
        name.removeprefix("PIP_").lower().replace("_", "-"): value
        for name, value in environ.items()
        if name.startswith("PIP_") and value
    }
    return sections["global"] | sections["install"] | variables


def _pip_files(environ: Mapping[str, str], venv: str | None) -> Iterator[Path]:
    """Yield pip's settings files. Each overrides those before it."""
    given = environ.get("PIP_CONFIG_FILE")
    if given == os.devnull:
        return
    yield from (folder / "pip/pip.conf" for folder in _system_folders(environ))
    yield Path("/etc/pip.conf")
    if not (given and os.path.exists(given)):
        yield _home(environ) / ".pip/pip.conf"
        yield _user_folder(environ) / "pip/pip.conf"
    yield from (Path(path) for path in (venv and f"{venv}/pip.conf", given) if path)


def _uv_settings(environ: Mapping[str, str], cwd: str) -> dict[str, Any]:
    if given := environ.get("UV_CONFIG_FILE"):
        tables = [_uv_table(Path(given))]
    elif _is_on(environ.get("UV_NO_CONFIG", "")):
        tables = []
    else:
        nearby = (
            _uv_table(folder / name)
            for folder in (Path(cwd), *Path(cwd).parents)
            for name in ("uv.toml", "pyproject.toml")
        )
        tables = [next(filter(None, nearby), {}), _uv_table(_user_folder(environ) / "uv/uv.toml")]
        if not _is_on(environ.get("UV_NO_SYSTEM_CONFIG", "")):
            system = (folder / "uv/uv.toml" for folder in (*_system_folders(environ), Path("/etc")))
            tables += map(_uv_table, [path for path in system if os.path.isfile(path)][:1])
    return merge_tables(tables)


def _uv_table(path: Path) -> dict[str, Any]:
    # uv reports a file that it cannot parse.
    with suppress(OSError, DecodeError, RecursionError, ValueError):
        document: dict[str, Any] = toml.decode(read_settings(path))
        if path.name == "pyproject.toml":
            document = document.get("tool", {}).get("uv", {})
        return dict(with_absolute_paths(document, path.absolute().parent))
    return {}


def _home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or os.path.expanduser("~"))


def _user_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("XDG_CONFIG_HOME") or _home(environ) / ".config")


def _system_folders(environ: Mapping[str, str]) -> list[Path]:
    return [Path(f) for f in (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":") if f]
