"""Where the dynamic loader looks for a library, in order.

Source: `_dl_map_object` in glibc 2.36, `elf/dl-load.c`.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from doctor.binaries.elf import Elf
from doctor.binaries.ldcache import LoaderCache

_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)(?!\w)|\{(ORIGIN|LIB|PLATFORM)\})", re.A)
_CACHE = "the loader cache"


class SystemLoader(NamedTuple):
    """What is built into a machine's loader, or set in its `/etc`."""

    folders: tuple[str, ...]
    cache: LoaderCache
    tokens: Mapping[str, str]
    hwcaps: tuple[str, ...] = ()
    preloads: tuple[str, ...] = ()


class Requester(NamedTuple):
    """An object that asks for a library, and the folder that `$ORIGIN` means to it."""

    elf: Elf
    origin: str


class Search:
    """The places where one process's loader looks for a library, given its variables."""

    def __init__(
        self, system: SystemLoader, env: Mapping[str, str], cwd: str, program_origin: str
    ) -> None:
        self._system = system
        self._cwd = cwd
        self._expanded: dict[tuple[str, str], list[str]] = {}
        library_path = env.get("LD_LIBRARY_PATH", "").replace(";", ":")
        self._library_path = self._folders(library_path, program_origin)
        # A tab or a line break is part of a name (`handle_preload_list` in `elf/rtld.c`).
        named = env.get("LD_PRELOAD", "").replace(":", " ").split(" ")
        self.preloads = (*filter(None, named), *system.preloads)

    def candidates(self, name: str, chain: Sequence[Requester]) -> Iterator[tuple[str, str]]:
        """Yield every possible path with its rule, even cache entries that the loader skips."""
        for paths, rule in self._paths_by_rule(name, chain):
            yield from ((path, rule) for path in paths)

    def attempts(self, name: str, chain: Sequence[Requester]) -> Iterator[tuple[list[str], str]]:
        """Each list of paths that the loader tries, with the rule that it comes from.

        `chain` is the object that needs `name`, the one that needed it, and so on to the program.
        """
        for paths, rule in self._paths_by_rule(name, chain):
            # The cache gives one answer, even if that file is gone (`_dl_load_cache_lookup`).
            yield (paths[:1] if rule == _CACHE else paths), rule

    def _paths_by_rule(
        self, name: str, chain: Sequence[Requester]
    ) -> Iterator[tuple[list[str], str]]:
        requester = chain[0]
        if "/" in name:
            yield [self._expand(name, requester.origin)], "its path"
            return
        for folders, rule in self._search_paths(chain):
            yield [f"{folder}/{name}" for folder in folders], rule
        system = self._system
        cached = system.cache.paths(name, system.hwcaps, requester.elf.machine)
        if not requester.elf.skips_default_folders:
            yield cached, _CACHE
            folders = self._folders(":".join(system.folders), "")
            yield [f"{folder}/{name}" for folder in folders], "a system folder"
        elif cached and not cached[0].startswith(tuple(f"{f}/" for f in system.folders)):
            yield cached, _CACHE

    def _search_paths(self, chain: Sequence[Requester]) -> Iterator[tuple[list[str], str]]:
        requester = chain[0]
        if requester.elf.runpath is None:
            for elf, origin in chain:
                yield self._folders(elf.rpath, origin), "RPATH"
        yield self._library_path, "LD_LIBRARY_PATH"
        yield self._folders(requester.elf.runpath, requester.origin), "RUNPATH"

    def _folders(self, path_list: str | None, origin: str) -> list[str]:
        if not path_list:
            return []
        if (path_list, origin) not in self._expanded:
            folders = self._expanded[path_list, origin] = []
            for entry in path_list.split(":"):
                folder = self._expand(entry, origin).rstrip("/")
                if os.path.isdir(f"{folder}/glibc-hwcaps"):
                    folders += [f"{folder}/glibc-hwcaps/{level}" for level in self._system.hwcaps]
                folders.append(folder)
        return self._expanded[path_list, origin]

    def _expand(self, path: str, origin: str) -> str:
        """An empty or relative entry starts at the working directory."""
        return os.path.join(self._cwd, self.without_tokens(path, origin))

    def without_tokens(self, text: str, origin: str) -> str:
        if "$" not in text:
            return text
        values = {**self._system.tokens, "ORIGIN": origin}
        return _TOKEN.sub(lambda token: values.get(token[1] or token[2], token[0]), text)
