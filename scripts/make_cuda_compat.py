"""Pins conda-forge's forward-compatibility packages, with the drivers that each works with.

usage: .venv/bin/python scripts/make_cuda_compat.py
"""

import asyncio
import re
import sys
import tempfile
from pathlib import Path
from urllib.request import urlopen

from msgspec import json
from rattler import Gateway

from doctor.data.cuda_compat import CudaCompat
from doctor.repair.cuda.conda_packages import unpack
from doctor.snapshot.cuda import major_minor

ROOT = Path(__file__).parents[1]
COMPAT = "cuda-compat-impl >=575"
"""From CUDA 12.9 on: each can stand in for those before it."""


async def pin_compat() -> None:
    """Each libcuda lists the drivers that it works with, in its `.note.cuda.fwd_compatibility`."""
    found = await Gateway().query(["conda-forge"], ["linux-64"], [COMPAT], recursive=False)
    records = sorted((r for part in found for r in part), key=lambda r: (r.version, r.build_number))
    packages = {}
    for record in records:
        with tempfile.TemporaryDirectory() as folder, urlopen(record.url, timeout=300) as answer:
            unpack(answer.read(), Path(folder))
            text = re.search(rb'\{"format":1,.*?\}', Path(folder, "libcuda.so.1").read_bytes())
        note = json.decode(text[0]) if text else sys.exit(f"{record.file_name} lists no drivers")
        cuda, path = major_minor(note["CUDA version"]), f"{record.subdir}/{record.file_name}"
        assert cuda
        digest, drivers = (record.sha256 or b"").hex(), tuple(note["driver"])
        packages[cuda] = CudaCompat(str(record.version), cuda, drivers, path, digest)
    lines = b",\n".join(json.encode(package) for _, package in sorted(packages.items()))
    (ROOT / "doctor/data/cuda_compat.json").write_bytes(b"[\n" + lines + b"\n]\n")


if __name__ == "__main__":
    asyncio.run(pin_compat())
