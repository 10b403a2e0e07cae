"""Fetch from conda-forge CUDA 12's compiler, or a forward-compatibility libcuda.

usage: python conda_packages.py PINS FOLDER

Each line of PINS is a package's path in the channel, and its SHA-256. `CONDA_CHANNEL` names a
mirror.
"""

from __future__ import annotations

import hashlib
import netrc
import os
import shutil
import sys
import tempfile
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from rattler import Channel
from rattler.package_streaming import extract

_TARGET = "targets/x86_64-linux"
_PARTS = {
    "cuda-compat": ".",
    "bin": "bin",
    "nvvm": "nvvm",
    f"{_TARGET}/include": "include",
    f"{_TARGET}/lib": "lib64",
    "info/licenses": "licenses",
}
# 91 MB that neither nvcc nor vLLM uses.
_LEFT_OUT = shutil.ignore_patterns("libnvptxcompiler_static.a", "cmake", "libcudadebugger*")
_TIMEOUT = 300


def fetch(pins: Path, root: Path, channel: str) -> None:
    opener = _opener(channel)
    for line in pins.read_text().splitlines():
        path, digest = line.split()
        print(path, flush=True)
        try:
            with opener.open(f"{channel}/{path}", timeout=_TIMEOUT) as response:
                data = response.read()
        except OSError as error:
            sys.exit(f"{channel}/{path} could not be fetched: {error}")
        if hashlib.sha256(data).hexdigest() != digest:
            sys.exit(f"{path} does not have the pinned hash")
        unpack(data, root)


def channel_address(env: Mapping[str, str]) -> str:
    return (env.get("CONDA_CHANNEL") or Channel("conda-forge").base_url).rstrip("/")


def _opener(channel: str) -> urllib.request.OpenerDirector:
    logins = urllib.request.HTTPPasswordMgrWithPriorAuth()
    with suppress(OSError):
        entries = netrc.netrc(os.environ.get("NETRC"))
        if entry := entries.authenticators(urlsplit(channel).hostname or ""):
            logins.add_password(None, channel, entry[0], entry[2] or "", is_authenticated=True)
    return urllib.request.build_opener(urllib.request.HTTPBasicAuthHandler(logins))


def unpack(data: bytes, root: Path) -> None:
    """Copy the parts of a `.conda` file that are of use into `root`."""
    with tempfile.TemporaryDirectory() as scratch:
        archive, files = Path(scratch, "package.conda"), Path(scratch, "files")
        archive.write_bytes(data)
        extract(archive, files)
        for part, folder in _PARTS.items():
            if (files / part).is_dir():
                # libcuda's version is read from the name that its link leads to.
                links = part == "cuda-compat"
                shutil.copytree(files / part, root / folder, links, _LEFT_OUT, dirs_exist_ok=True)


if __name__ == "__main__":
    address = channel_address(os.environ)
    if "@" in address:
        sys.exit("CONDA_CHANNEL holds a login. Use --secret id=netrc,src=FILE.")
    fetch(Path(sys.argv[1]), Path(sys.argv[2]), address)
