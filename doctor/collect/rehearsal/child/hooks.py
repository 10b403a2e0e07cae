"""Change a module as soon as it is imported, by the names that it has and not by its version."""

from __future__ import annotations

import fnmatch
import importlib.machinery
import sys
from typing import Any, Callable

from . import stages

_changes: list[tuple[str, Callable[[Any], object]]] = []


def after_import(pattern: str, change: Callable[[Any], object]) -> None:
    """Call `change` with each module whose name matches, before its importer gets it."""
    if not _changes:
        sys.meta_path.insert(0, _Finder())
    _changes.append((pattern, change))
    for name in fnmatch.filter(list(sys.modules), pattern):
        _apply(change, sys.modules[name])


def replace(modules: str, names: str, make: Callable[[Any], object]) -> None:
    """Put `make(original)` in place of each function or class that matches. `A.b` is a method."""
    outer, _, method = names.partition(".")

    def change(module: Any) -> None:
        for name in fnmatch.filter(list(vars(module)), outer):
            found = vars(module)[name]
            if not callable(found) or getattr(found, "__module__", None) != module.__name__:
                continue
            if not method:
                setattr(module, name, make(found))
            elif (original := vars(found).get(method)) is not None:
                if isinstance(original, (classmethod, staticmethod)):
                    new: Any = make(original.__func__)
                    setattr(found, method, type(original)(new))
                else:
                    setattr(found, method, make(original))

    after_import(modules, change)


def returning(value: object = None) -> Callable[..., Any]:
    """Return a function that takes any arguments and gives `value`."""
    return lambda *_, **__: value


def _apply(change: Callable[[Any], object], module: Any) -> None:
    try:
        change(module)
    except Exception as error:
        stages.doubt(f"no stand-in fits {module.__name__} ({error!r})", *stages.ALL)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        changes = [change for pattern, change in _changes if fnmatch.fnmatchcase(name, pattern)]
        if not changes:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            execute = spec.loader.exec_module

            def execute_and_change(module: Any) -> None:
                execute(module)
                for change in changes:
                    _apply(change, module)

            spec.loader.exec_module = execute_and_change  # type: ignore[method-assign]
        return spec
