"""Which NumPy the compiled users of its C interface were built for.

NumPy's headers compile the name of its core module into every user (`_import_array` in
`__multiarray_api.h`). NumPy 2's try `numpy._core` first; NumPy 1's know only `numpy.core`.
"""

import os
from contextlib import suppress

from doctor.binaries.elf import ElfError, section_span
from doctor.collect.environment.inventory import Inventory
from doctor.files import if_present
from doctor.snapshot.packages import NumpyUser

# Packages that vLLM or transformers import when present, each with part of a file name to try.
_USERS = {
    "numba": "/_dispatcher.",
    "opencv-contrib-python": "/cv2.",
    "opencv-python": "/cv2.",
    "opencv-python-headless": "/cv2.",
    "pandas": "/_libs/interval.",
    "pyarrow": "/libarrow_python.so",
    "scikit-learn": "/murmurhash.",
    "scipy": "/_ckdtree.",
    "torch": "/libtorch_python.so",
}
_OLD_NAME, _NEW_NAME = b"numpy.core._multiarray_umath", b"numpy._core._multiarray_umath"
_CHUNK = 1 << 20


def find_numpy_users(inventory: Inventory) -> tuple[NumpyUser, ...]:
    """Return the packages that use NumPy's C interface, and whether NumPy 2 suits them."""
    found = []
    for package, part in _USERS.items():
        path = next((p for p in inventory.contents(package).shared_objects if part in p), None)
        # Damage is reported by the probes that look for it.
        with if_present(), suppress(ElfError):
            if path and (supported := _supports_numpy_2(path)) is not None:
                found.append(NumpyUser(package, path, supported))
    return tuple(found)


def _supports_numpy_2(path: str) -> bool | None:
    start, size = section_span(path, ".rodata") or (0, 0)
    verdict = None
    with open(path, "rb") as file:
        for offset in range(start, min(start + size, os.path.getsize(path)), _CHUNK):
            chunk = os.pread(file.fileno(), _CHUNK + len(_NEW_NAME), offset)
            if b"core._multiarray_umath" in chunk:
                if _NEW_NAME in chunk:
                    return True
                if _OLD_NAME in chunk:
                    verdict = False
    return verdict
