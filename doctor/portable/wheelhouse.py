"""Add the doctor, uv and the install script to a folder of wheels."""

import base64
import hashlib
import io
import os
import zipfile
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from doctor import __version__
from doctor.files import read_text
from doctor.portable.own_files import lock_files, pinned_dependencies, source_files
from doctor.repair.errors import RepairError
from doctor.repair.locks.lock import Lock, Pin, as_requirements
from doctor.repair.locks.resolver import Resolver
from doctor.repair.locks.web import hash_of
from doctor.repair.locks.wheelhouse import LOCK, fill
from doctor.repair.output_files import write_files

OWN_FOLDER = "vllm-doctor"
"""Apart from vLLM's wheels, since the two need other versions of the same packages."""
INSTALL_SCRIPT = Path(__file__).with_name("install.sh")
_ABOUT = "vllm-doctor itself"
"""`install.sh` knows a wheelhouse by this."""
_NAME = "vllm_env_doctor"
_INFO = f"{_NAME}-{__version__}.dist-info"


def add_doctor(wheelhouse: Path, resolver: Resolver, say: Callable[[str], object]) -> None:
    """Fetch the doctor's pinned dependencies for the resolver's platform, and add its own wheel."""
    if not INSTALL_SCRIPT.is_file():
        # In a clone it is a link, which an image that is built from the clone cannot follow.
        raise RepairError("this copy of the doctor has no install.sh")
    folder, platform = wheelhouse / OWN_FOLDER, resolver.platform
    if os.path.lexists(folder) and not _is_ours(folder):
        raise RepairError(f"{folder} is something else, and was left alone")
    pinned = pinned_dependencies()
    lock = fill(folder, pinned.for_python(platform.python, platform.machine), resolver, say)
    wheel = folder / f"{_NAME}-{__version__}-py3-none-any.whl"
    write_files({wheel: _own_wheel(pinned)}, {})
    own = Pin(_NAME.replace("_", "-"), __version__, (hash_of(wheel),))
    whole = replace(lock, pins=(*lock.pins, own), about=_ABOUT)
    write_files({folder / LOCK: as_requirements(whole).encode()}, {})


def _is_ours(folder: Path) -> bool:
    """An interrupted run leaves only wheels."""
    has_our_lock = f"# about: {_ABOUT}\n" in read_text(str(folder / LOCK))
    return has_our_lock or (folder.is_dir() and all(".whl" in p.name for p in folder.iterdir()))


def _own_wheel(pinned: Lock) -> bytes:
    """An installed doctor has no project to build. Format: "Binary distribution format" at
    packaging.python.org.
    """
    metadata = ["Metadata-Version: 2.1", f"Name: {_NAME}", f"Version: {__version__}"]
    texts = {
        "METADATA": [*metadata, *(f"Requires-Dist: {pin.line()}" for pin in pinned.pins)],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": ["[console_scripts]", "vllm-doctor = doctor.cli.main:run"],
    }
    files = dict([*source_files(), *lock_files()])
    files |= {f"{_INFO}/{name}": "\n".join([*lines, ""]).encode() for name, lines in texts.items()}
    rows = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{_INFO}/RECORD"] = "".join([*rows, f"{_INFO}/RECORD,,\n"]).encode()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as wheel:
        for name, data in files.items():
            # A bare `ZipInfo` has a fixed date, so the same files give the same hash.
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
