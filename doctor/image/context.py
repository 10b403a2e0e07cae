"""List the files of a build context, and write them without overwriting the user's own."""

import filecmp
import os
from collections.abc import Callable
from pathlib import Path

from doctor.data.cuda_compat import COMPAT
from doctor.image.compose import compose
from doctor.image.container_run import ContainerRun
from doctor.image.dockerfile import CERTIFICATES, EXTRAS, Recipe, dockerfile
from doctor.portable.own_files import lock_files, source_files
from doctor.repair.errors import RepairError
from doctor.repair.locks.lock import as_requirements
from doctor.repair.output_files import backup_path, write_files
from doctor.snapshot.secrets import without_credentials

Files = dict[str, bytes | Path]
"""Contents by path in the context. A `Path` is a wheel, which is too large to read in."""

_MOST_NAMED = 8


def files_of(recipe: Recipe, launch: ContainerRun) -> Files:
    """Return every file of the build context, the doctor's own source among them."""
    stack = recipe.stack
    locks = {stack.name: stack.lock} | ({EXTRAS: stack.extras} if stack.extras.pins else {})
    texts = {
        f"lockfiles/{name}.txt": without_credentials(as_requirements(lock))
        for name, lock in locks.items()
    }
    if compat := stack.compat:
        texts[f"lockfiles/{COMPAT}.txt"] = f"{compat.path} {compat.sha256}\n"
    texts |= {CERTIFICATES: recipe.certificates} if recipe.certificates else {}
    wheels = {f"wheels/{lock}/{w.name}": w for lock, ws in recipe.wheels.items() for w in ws}
    # Only what is named, so that a .env with a token beside them never reaches the builder.
    needed = [*texts, "doctor", "wheels"] if wheels else [*texts, "doctor"]
    ignored = ["*", *(f"!{name}" for name in needed), "**/__pycache__", ""]
    texts = {
        "Dockerfile": dockerfile(recipe),
        "compose.yaml": compose(launch, recipe),
        ".dockerignore": "\n".join(ignored),
        **texts,
    }
    own = dict([*source_files(), *lock_files()])
    return {name: text.encode() for name, text in texts.items()} | own | wheels


def write(folder: Path, files: Files, say: Callable[[str], object], *, overwrite: bool) -> bool:
    """Write the files that differ, and tell whether any did. None is written unless all can be."""
    changed = [name for name, content in files.items() if not _has_content(folder / name, content)]
    for name in changed:
        _require_writable(folder / name)
    taken = [name for name in changed if os.path.lexists(folder / name)]
    if taken and not overwrite:
        if len(taken) > _MOST_NAMED:
            taken[_MOST_NAMED:] = [f"and {len(taken) - _MOST_NAMED} more"]
        raise RepairError(
            f"{folder} holds files that would be overwritten; --force does that and keeps copies, "
            "and -o names another folder",
            details=taken,
        )
    # In one folder, which .dockerignore keeps from the builder.
    kept = backup_path(folder / "replaced")
    contents = {folder / name: files[name] for name in changed}
    write_files(contents, {folder / name: kept / name for name in taken})
    for wheel in (path for path, content in contents.items() if isinstance(content, Path)):
        # The build reads wheels through a mount, as a user who does not own them.
        wheel.chmod(0o644)
        wheel.parent.chmod(0o755)
    if taken:
        say(f"Kept the files that were replaced in {kept}")
    return bool(changed)


def _has_content(path: Path, content: bytes | Path) -> bool:
    if not path.is_file():
        return False
    if isinstance(content, Path):
        return filecmp.cmp(path, content, shallow=False)
    return path.stat().st_size == len(content) and path.read_bytes() == content


def _require_writable(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        raise RepairError(f"{path} is a folder, where a file has to go")
    nearest = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not nearest.is_dir():
        raise RepairError(f"{nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise RepairError(f"{nearest} cannot be written to")
