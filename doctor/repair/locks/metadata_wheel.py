"""A wheel of metadata alone, through which uv learns of an installed build that its index lacks."""

import re
import zipfile
from pathlib import Path

from packaging.version import Version

from doctor.snapshot.packages import Distribution


def write_metadata_wheel(package: Distribution, folder: Path) -> None:
    stem = f"{package.name.replace('-', '_')}-{Version(package.version)}"
    extras = set(re.findall(r"""extra *== *["']([^"']+)""", " ".join(package.requires)))
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {package.name}",
        f"Version: {package.version}",
        *(f"Requires-Dist: {line}" for line in package.requires),
        *(f"Provides-Extra: {extra}" for extra in sorted(extras)),
    ]
    if re.fullmatch(r"[\w.+!-]+", stem):
        with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
