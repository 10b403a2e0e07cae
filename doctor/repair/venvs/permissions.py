"""Read and set a file's owner, group, mode and POSIX ACLs. Sources: chown(2), acl(5), xattr(7)."""

import os
import re
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from doctor.files import read_text

ACLS = ("system.posix_acl_access", "system.posix_acl_default")
_CAP_CHOWN = 1


class Permissions(NamedTuple):
    """Who may do what with a file, folder or link."""

    uid: int
    gid: int
    mode: int
    """With the bits that tell the type of file."""
    acls: tuple[tuple[str, bytes], ...] = ()
    """The extended attributes that hold them."""


def read_permissions(path: str | Path) -> Permissions:
    """A link is not followed."""
    status = os.lstat(path)
    acls = tuple(extended_attributes(path, ACLS).items())
    return Permissions(status.st_uid, status.st_gid, status.st_mode, acls)


def extended_attributes(path: str | Path, starts: tuple[str, ...]) -> dict[str, bytes]:
    """Return those whose names start with one of `starts`."""
    try:
        names = sorted(os.listxattr(path, follow_symlinks=False))
    except (OSError, AttributeError):
        # This file system or platform has none.
        return {}
    return {n: os.getxattr(path, n, follow_symlinks=False) for n in names if n.startswith(starts)}


def set_permissions(path: str | Path, wanted: Permissions) -> None:
    """This changes every hard link of the file too."""
    present = read_permissions(path)
    # First, since it clears the setuid and setgid bits.
    if (present.uid, present.gid) != (wanted.uid, wanted.gid):
        os.lchown(path, wanted.uid, wanted.gid)
    if stat.S_ISLNK(present.mode):
        return
    if present.acls != wanted.acls:
        for name, _ in present.acls:
            os.removexattr(path, name)
        for name, value in wanted.acls:
            os.setxattr(path, name, value)
    os.chmod(path, stat.S_IMODE(wanted.mode))


def copy_permissions(source: Path, destination: Path, *, adding: int = 0) -> None:
    """Give a new file those of `source`, as far as this user and file system allow."""
    # Windows has no owners to ask for.
    with suppress(OSError, AttributeError):
        wanted = attainable(read_permissions(os.path.realpath(source)))
        wanted = wanted._replace(mode=wanted.mode | adding)
        if not destination.is_symlink():
            destination.chmod(stat.S_IMODE(wanted.mode))
            set_permissions(destination, wanted)


def settings_file(environment: Path) -> Path:
    """Return a file that every user of a venv or a conda environment may read."""
    history = environment / "conda-meta/history"
    return history if history.exists() else environment / "pyvenv.cfg"


def attainable(wanted: Permissions) -> Permissions:
    """Return the nearest permissions that this user can give a file of their own."""
    uid, gid, mode, acls = wanted
    if not may_give_to_user(uid):
        uid, mode = os.geteuid(), mode & ~stat.S_ISUID
    if not may_give_to_group(gid):
        gid, mode = os.getegid(), mode & ~stat.S_ISGID
        # This user's group gets no more than everyone has. With an ACL, these bits are its mask.
        if not acls:
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    return Permissions(uid, gid, mode, acls)


def may_give_to_user(uid: int) -> bool:
    return uid == os.geteuid() or _may_chown()


def may_give_to_group(gid: int) -> bool:
    return gid == os.getegid() or _may_chown() or gid in os.getgroups()


@cache
def _may_chown() -> bool:
    """Root in a container may lack the capability. Source: capabilities(7)."""
    found = re.search(r"^CapEff:\s*(\w+)", read_text("/proc/self/status"), re.M)
    return bool(int(found[1], 16) & _CAP_CHOWN) if found else os.geteuid() == 0
