"""Read what an installed distribution imports from vLLM."""

import ast
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from msgspec.structs import replace

from doctor.collect.code.installed import with_answers
from doctor.collect.code.scan import may_call_vllm, parsed, read_source, unread, with_shims
from doctor.collect.environment import record
from doctor.collect.environment.inventory import package_folders, read_record
from doctor.files import walk
from doctor.pysource.places import File
from doctor.pysource.source import Package
from doctor.pysource.syntax import imported_from
from doctor.pysource.uses import CallingFile
from doctor.snapshot.code import Caller, Code, Unread, Use
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.packages import Distribution

_NOT_RUN = re.compile(r"(?:^|/)(?:tests?|examples?|docs|benchmarks?)/")
_FIRST_DEFINITION = re.compile(rb"\n(?:def |class |@)")
_MAY_BEAR = re.compile(
    rb"import vllm\b|from +(?:vllm\b|\.)|sys\.modules|setattr\(vllm|\n +vllm\.[\w.]+ = "
)


def read_callers(distributions: list[Distribution], vllm_folder: str | None) -> tuple[Caller, ...]:
    """`vllm_folder` is the installed vLLM's, if there is one."""
    vllm = Package(vllm_folder) if vllm_folder else None
    codes = ((distribution.name, _read(distribution)) for distribution in distributions)
    return tuple(Caller(name, with_answers(code, vllm) if vllm else code) for name, code in codes)


def _read(distribution: Distribution) -> Code:
    sources: dict[str, bytes] = {}
    uses: list[Use] = []
    failures: list[Unread] = []
    additions: list[str] = []
    guarded: set[str] = set()
    for name, path in _files(distribution):
        try:
            data = sources[name] = read_source(path)
            if may_call_vllm(data) or (name.endswith("__init__.py") and b"vllm" in data):
                calling = CallingFile(name, file := _parsed_as_needed(data))
                uses += calling.imports()
                additions += calling.additions()
                guarded.update(_guarded_modules(name, file, calling))
        except NotKnown as why:
            failures.append(unread(name, why, sources.get(name)))
    for prefix in guarded:
        if any(_is_within(use.file, prefix) for use in uses) and not _is_used(prefix, sources):
            uses = [replace(u, guard="version") if _is_within(u.file, prefix) else u for u in uses]
    return with_shims(Code(len(sources), tuple(uses), tuple(failures)), additions)


def _parsed_as_needed(data: bytes) -> File:
    """Only the head of a file, if all that bears on its imports from vLLM comes before any body."""
    if (body := _FIRST_DEFINITION.search(data)) and not _MAY_BEAR.search(data, body.start()):
        # The cut may fall inside a string.
        with suppress(NotKnown):
            return parsed(data[: body.start()])
    return parsed(data)


def _files(distribution: Distribution) -> Iterator[tuple[str, str]]:
    """The name and the path of each Python file that the package may run."""
    root, listing = distribution.location, read_record(distribution)
    if distribution.origin == "editable" or not listing:
        paths = {
            os.path.relpath(f"{parent}/{name}", os.path.dirname(package)): f"{parent}/{name}"
            for package in package_folders(distribution)
            for parent, _, names in walk(package)
            for name in names
            if name.endswith(".py")
        }
    else:
        paths = {name: f"{root}/{name}" for name in record.python_files(listing)}
    return ((n, paths[n]) for n in sorted(paths) if not (_NOT_RUN.search(n) or n.startswith("..")))


def _guarded_modules(name: str, file: File, calling: CallingFile) -> Iterator[str]:
    """The package's own modules that this file imports for some releases of vLLM only.

    Each is given as the path at which it parts from this file's, without `.py`.
    """
    package = name.split("/")[:-1]
    own = "|".join([r"\.", *map(re.escape, package[:1])])
    for place in file.places(rf"(?:from|import) +(?:{own})"):
        match place.node:
            case ast.ImportFrom(names=aliases) as node:
                targets = [[*imported_from(node, package), alias.name] for alias in aliases]
            case ast.Import(aliases):
                targets = [alias.name.split(".") for alias in aliases]
            case _:
                continue
        if calling.guards.at(place, "import").guard == "version":
            for parts in targets:
                shared = next(
                    n for n in count() if parts[n : n + 1] != (package[n : n + 1] or [""])
                )
                yield "/".join(parts[: shared + 1])


def _is_within(file: str, prefix: str) -> bool:
    return file == f"{prefix}.py" or file.startswith(f"{prefix}/")


def _is_used(prefix: str, sources: dict[str, bytes]) -> bool:
    """Whether a file outside it imports a module of that name at its top level."""
    word = os.fsencode(prefix.rpartition("/")[2])
    statement = re.compile(rb"(?m)^(?:from|import) .*\b" + re.escape(word) + rb"\b")
    outside = (data for name, data in sources.items() if not _is_within(name, prefix))
    return any(word in data and statement.search(data) for data in outside)
