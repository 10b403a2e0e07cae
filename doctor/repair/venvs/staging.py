"""Install the packages of a change in place into the store, ready to be moved in."""

import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path

from doctor.collect.runtime.venv_variables import site_folders
from doctor.repair.errors import RepairError
from doctor.repair.locks.uv import Uv
from doctor.repair.plan import InPlace
from doctor.repair.venvs import moves
from doctor.repair.venvs.conda import files_of_conda
from doctor.repair.venvs.files import break_hard_link, remove_tree
from doctor.repair.venvs.installing import install
from doctor.repair.venvs.permissions import attainable, read_permissions, set_permissions
from doctor.repair.venvs.records import read_records
from doctor.repair.venvs.store import Store


def stage(
    change: InPlace,
    store: Store,
    uv: Uv,
    say: Callable[[str], object],
    later: moves.Paths,
) -> None:
    """Fill `store.building`. The environment is only read."""
    built, site = store.building, Path(change.site)
    remove_tree(built)
    built.mkdir()
    if change.incoming.pins:
        install(change.incoming, prefix := built / "prefix", uv, say, change.python)
        _lay_out(prefix, built, site)
        _open_like(site, built)
    arriving, leaving = moves.held_in(built)[1], _leaving(change)
    # conda's record still lists the files of a package that pip has replaced.
    listed = files_of_conda(site.parents[2]).intersection(arriving).difference(leaving)
    if clashes := list(filter(os.path.lexists, listed)):
        raise RepairError(f"it would overwrite {min(clashes)}, which conda installed")
    sites = {str(site), *(package.location for package in change.outgoing)}
    moves.prepare(built, leaving, _folders_below(sites, leaving), later)


def _lay_out(prefix: Path, built: Path, site: Path) -> None:
    """Debian's folder is `dist-packages`, and uv's is always `site-packages`."""
    (installed,) = map(Path, site_folders(str(prefix)))
    installed.rename(parked := built / "site")
    for locked in (prefix / ".lock", parked / ".lock"):
        locked.unlink(missing_ok=True)
    for folder, _, _ in os.walk(prefix, topdown=False):
        if folder != str(prefix) and not os.listdir(folder):
            os.rmdir(folder)
    for source, destination in ((prefix, site.parents[2]), (parked, site)):
        moves.place_in(built, destination).parent.mkdir(parents=True, exist_ok=True)
        source.rename(moves.place_in(built, destination))


def _open_like(site: Path, built: Path) -> None:
    """Whoever may read the site-packages may read the new files, whatever our user and umask."""
    wanted = attainable(read_permissions(os.path.realpath(site)))
    folders, files = moves.held_in(built)
    below = (folder for folder in folders if folder.startswith(f"{site.parents[2]}/"))
    for path in (*below, *files):
        status = (staged := moves.place_in(built, path)).lstat()
        opening = wanted.mode & (0o055 if status.st_mode & stat.S_IXUSR else 0o044)
        is_ours = (status.st_uid, status.st_gid) == (wanted.uid, wanted.gid)
        if not (stat.S_ISLNK(status.st_mode) or (is_ours and status.st_mode & opening == opening)):
            if stat.S_ISREG(status.st_mode):
                break_hard_link(staged)
            set_permissions(staged, wanted._replace(mode=status.st_mode | opening, acls=()))


def _leaving(change: InPlace) -> set[str]:
    """The files of the outgoing packages, but for those that a package which stays has too."""
    outgoing = {Path(package.metadata_path).resolve() for package in change.outgoing}
    every = Path(change.site).glob("*.dist-info")
    staying = [str(folder) for folder in every if folder.resolve() not in outgoing]
    shared = set().union(*read_records(staying).values())
    leaving = set()
    for package in change.outgoing:
        listed = set().union(*read_records([package.metadata_path]).values())
        # A RECORD may name any path at all.
        root = f"{Path(package.location).parents[2]}/"
        leaving |= {path for path in listed - shared if path.startswith(root)}
        own = Path(package.metadata_path).rglob("*")
        leaving |= {str(path) for path in own if not path.is_dir()}
    return leaving


def _folders_below(sites: Iterable[str], files: Iterable[str]) -> set[str]:
    """One that stayed behind empty would be imported as a namespace package."""
    starts, folders = tuple(f"{site}/" for site in sites), set()
    for folder in set(map(os.path.dirname, files)):
        while folder.startswith(starts) and folder not in folders:
            folders.add(folder)
            folder = os.path.dirname(folder)
    return folders
