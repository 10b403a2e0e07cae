"""A model of glibc's `dlopen(path, RTLD_NOW)`, the call behind `import` and `ctypes.CDLL`.

The real loader stops at its first problem; the model goes on and lists them all.
Sources: glibc 2.36, `elf/dl-open.c`, `dl-deps.c`, `dl-load.c` and `dl-version.c`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from errno import EACCES, ENOENT

from doctor.binaries.elf import Elf, ElfError, ForeignElf, Import, VersionNeed
from doctor.binaries.hashes import gnu_hash
from doctor.binaries.search import Requester, Search, SystemLoader
from doctor.files import is_absence

# glibc and GCC give new symbols a new version, so a library that has such a version has all of
# its symbols (for libstdc++: https://gcc.gnu.org/legacy-ml/libstdc++/2003-07/msg00085.html).
_SEALED_VERSIONS = ("GLIBC_2", "GLIBCXX_", "CXXABI_", "GCC_")


class Loaded:
    """An object in the modelled process."""

    def __init__(self, elf: Elf, path: str, found_by: str, parent: Loaded | None) -> None:
        self.elf = elf
        self.path = path
        self.found_by = found_by
        self.dependencies: dict[str, Loaded] = {}
        self.chain: tuple[Requester, ...] = (
            Requester(elf, os.path.dirname(path)),
            *(parent.chain if parent else ()),
        )


class Outcome:
    """What one `dlopen` brought in and what it lacked. Each tuple starts with who lacked it."""

    def __init__(self) -> None:
        self.added: list[Loaded] = []
        self.unreadable: list[ElfError] = []
        self.missing_libraries: list[tuple[Loaded, str]] = []
        self.missing_versions: list[tuple[Loaded, VersionNeed]] = []
        self.missing_symbols: list[tuple[Loaded, Import]] = []

    @property
    def loads(self) -> bool:
        return not (
            self.unreadable
            or self.missing_libraries
            or self.missing_versions
            or self.missing_symbols
        )


class Process:
    """A program that has started, and the objects it has loaded since.

    A library that cannot be read raises `OSError`, as does a closed folder within `own_folders`.
    """

    def __init__(
        self,
        program: str,
        system: SystemLoader,
        env: Mapping[str, str],
        cwd: str,
        own_folders: Collection[str] = (),
    ) -> None:
        self._own_folders = tuple(f"{folder}/" for folder in own_folders)
        program = os.path.realpath(program)
        self._program = Loaded(Elf(program), program, "its path", None)
        self._search = Search(system, env, cwd, os.path.dirname(program))
        self._files: dict[str, Elf] = {}
        self._providers: dict[tuple[bytes, str | None], Loaded] = {}
        self.objects = [self._program]
        self._names: dict[str, Loaded] = {}
        self._started = False
        startup = Outcome()
        for name in self._search.preloads:
            # The loader warns about a bad preload and carries on.
            with suppress(ElfError):
                if preloaded := self._find(name, self._program, startup):
                    preloaded.found_by = "LD_PRELOAD"
        self._global_scope = self._load_dependencies(list(self.objects), startup)
        self._started = True

    def checkpoint(self) -> Callable[[], None]:
        """Return a function that unloads whatever is loaded after this call."""
        objects, names, scope = list(self.objects), dict(self._names), list(self._global_scope)

        def restore() -> None:
            self.objects, self._names, self._global_scope = list(objects), dict(names), list(scope)

        return restore

    def open(
        self,
        path: str,
        *,
        globally: bool = False,
        keep_on_failure: bool = False,
        linked_together: Collection[str] = (),
    ) -> Outcome:
        """Load `path`.

        `linked_together` names files known to come from one build. C++ references among them
        are not looked up one by one, which saves tens of thousands of lookups in torch.
        """
        restore = self.checkpoint()
        outcome = Outcome()
        try:
            root = self._find(path, self._program, outcome, literal=True)
        except ElfError as error:
            outcome.unreadable.append(error)
            return outcome
        if root is None:
            outcome.missing_libraries.append((self._program, path))
            return outcome
        local_scope = self._load_dependencies([root], outcome)
        scope = dict.fromkeys(self._global_scope + local_scope)
        build = dict(_identities(linked_together))
        for loaded in outcome.added:
            try:
                settled = self._check_versions(loaded, outcome)
                trusted = _links_within_build(loaded, build)
                imports = loaded.elf.imports(unversioned_cxx=not trusted, leaving_out=settled)
                self._bind(loaded, imports, scope, outcome)
            except ElfError as error:
                outcome.unreadable.append(error)
            loaded.elf.release_pages()
        if not outcome.loads and not keep_on_failure:
            restore()
        elif globally:
            self._global_scope = list(scope)
        return outcome

    def lacks(self, name: str, path: str) -> bool:
        """Whether the file at `path` would find no library called `name`."""
        requester = Loaded(self.read(path), path, "its path", self._program)
        tried = (p for paths, _ in self._search.attempts(name, requester.chain) for p in paths)
        return name not in self._names and not any(map(os.path.isfile, tried))

    def other_copies(self, name: str, requester: Loaded) -> list[str]:
        """Every file that the search for `name` could reach, the winner included."""
        found = self._search.candidates(name, requester.chain)
        return [path for path, _ in found if os.path.isfile(path)]

    def _find(
        self, name: str, requester: Loaded, outcome: Outcome, *, literal: bool = False
    ) -> Loaded | None:
        if name in self._names:
            return self._names[name]
        if not (found := self._locate(name, requester, literal)):
            return None
        elf, path, rule = found
        loaded = self._same_file(elf)
        if loaded is None:
            loaded = Loaded(elf, path, rule, requester)
            self.objects.append(loaded)
            outcome.added.append(loaded)
            if elf.soname:
                self._names.setdefault(elf.soname, loaded)
        self._names[name] = loaded
        return loaded

    def _same_file(self, elf: Elf) -> Loaded | None:
        for loaded in self.objects:
            if loaded.elf.identity == elf.identity:
                return loaded
        return None

    def _locate(self, name: str, requester: Loaded, literal: bool) -> tuple[Elf, str, str] | None:
        attempts: Iterable[tuple[list[str], str]] = (
            [([name], "its path")] if literal else self._search.attempts(name, requester.chain)
        )
        for paths, rule in attempts:
            for path in paths:
                try:
                    return self.read(path), path, rule
                except ForeignElf:
                    if literal:
                        raise
                except OSError as error:
                    if not (is_absence(error) or self._is_in_a_closed_folder(path, error)):
                        raise
                    if literal and os.path.lexists(path):
                        raise ElfError(path, error.strerror or "unreadable") from None
                    # Such as a link to itself: `open_path` gives up the rest of this list.
                    if error.errno not in (ENOENT, EACCES) and os.path.isdir(os.path.dirname(path)):
                        break
        return None

    def _is_in_a_closed_folder(self, path: str, error: OSError) -> bool:
        """Search paths often name another user's home, or the build machine's."""
        is_ours = os.path.normpath(path).startswith(self._own_folders)
        return error.errno == EACCES and not is_ours and not os.path.lexists(path)

    def read(self, path: str) -> Elf:
        if not (elf := self._files.get(path)):
            elf = self._files[path] = Elf(path, self._program.elf.machine)
        if reason := elf.refusal(by_dlopen=self._started):
            raise ElfError(path, reason)
        return elf

    def _load_dependencies(self, scope: list[Loaded], outcome: Outcome) -> list[Loaded]:
        """Extend `scope` breadth first, which is the order that settles who asks first."""
        for loaded in scope:
            if loaded in outcome.added or (loaded is self._program and not loaded.dependencies):
                for name in loaded.elf.needed:
                    try:
                        # `$ORIGIN/lib.so` is another name to each who asks (`dl-deps.c`).
                        own = self._search.without_tokens(name, loaded.chain[0].origin)
                        if dependency := self._find(own, loaded, outcome):
                            loaded.dependencies[name] = dependency
                        else:
                            outcome.missing_libraries.append((loaded, name))
                    except ElfError as error:
                        outcome.unreadable.append(error)
            for dependency in loaded.dependencies.values():
                if dependency not in scope:
                    scope.append(dependency)
        return scope

    def _check_versions(self, loaded: Loaded, outcome: Outcome) -> set[VersionNeed]:
        """Return the needs whose symbols require no lookup, being all present or all lost."""
        settled = set()
        for need in loaded.elf.version_needs.values():
            provider = self._names.get(need.library)
            if provider is None:
                settled.add(need)
            elif need.version in provider.elf.versions:
                if need.version.startswith(_SEALED_VERSIONS):
                    settled.add(need)
            # A library with no versions at all earns only a warning.
            elif provider.elf.versions and not need.weak:
                outcome.missing_versions.append((loaded, need))
                settled.add(need)
        return settled

    def _bind(
        self, loaded: Loaded, imports: list[Import], scope: dict[Loaded, None], outcome: Outcome
    ) -> None:
        # Only whether a definition exists matters, so the likeliest providers are asked first.
        order = list(dict.fromkeys([*loaded.dependencies.values(), *scope]))
        providers = self._providers
        for symbol in imports:
            name, need, slot = symbol
            version = need.version if need else None
            if providers.get((name, version)) in scope:
                continue
            name_hash = gnu_hash(name)
            named = loaded.dependencies.get(need.library) if need else None
            if named and named.elf.defines(name, name_hash, version):
                providers[name, version] = named
                continue
            for position, provider in enumerate(order):
                if provider.elf.defines(name, name_hash, version):
                    providers[name, version] = provider
                    order.insert(0, order.pop(position))
                    break
            else:
                if slot in loaded.elf.relocated_slots:
                    outcome.missing_symbols.append((loaded, symbol))


def _identities(paths: Iterable[str]) -> Iterator[tuple[tuple[int, int], str]]:
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            yield (status.st_dev, status.st_ino), os.path.basename(path)


def _links_within_build(loaded: Loaded, build: Mapping[tuple[int, int], str]) -> bool:
    """Whether `loaded` is part of `build` and no other file replaces one of that build's."""
    if loaded.elf.identity not in build:
        return False
    siblings = set(build.values())
    return all(
        name in loaded.dependencies and loaded.dependencies[name].elf.identity in build
        for name in loaded.elf.needed
        if name in siblings
    )
