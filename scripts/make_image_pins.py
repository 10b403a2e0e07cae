"""Pins what is fetched besides vLLM: uv and the doctor's dependencies for an image, nvcc 12, and
the forward-compatibility packages.

usage: .venv/bin/python scripts/make_image_pins.py
"""

import asyncio
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from urllib.request import urlopen

from msgspec import json, toml
from rattler import Gateway

from doctor.data.cuda import NVCC_ON_CONDA_FORGE
from doctor.data.cuda_compat import CudaCompat
from doctor.repair.cuda.conda_packages import unpack
from doctor.repair.locks.sources import sources_to_publish_from
from doctor.repair.locks.uv import Uv
from doctor.snapshot.cuda import dotted, major_minor

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "doctor/image/inside"
COMPAT = "cuda-compat-impl >=575"
"""From CUDA 12.9 on: each can stand in for those before it."""
COMPILER = (
    "cuda-cccl_linux-64",
    "cuda-crt-dev_linux-64",
    "cuda-crt-tools",
    "cuda-cudart-static_linux-64",
    "cuda-nvcc-dev_linux-64",
    "cuda-nvcc-tools",
    "cuda-nvvm-tools",
)


def pin_wheels(name: str, requirements: Sequence[str]) -> None:
    flags = ("--universal", "--python-version=3.10", "--generate-hashes", "--only-binary=:all:")
    command = ("pip", "compile", "-", "--no-header", "--no-annotate", *flags)
    text = Uv(sources_to_publish_from()).ask(f"pin {name}", *command, stdin="\n".join(requirements))
    (FOLDER / f"{name}.txt").write_text(text)


async def pin_compiler(cuda: str) -> None:
    wanted = [f"{name} {cuda}.*" for name in COMPILER]
    found = await Gateway().query(["conda-forge"], ["linux-64", "noarch"], wanted, recursive=False)
    records = sorted((r for part in found for r in part), key=lambda r: (r.version, r.build_number))
    newest = {record.name.normalized: record for record in records}
    if missing := set(COMPILER) - newest.keys():
        sys.exit(f"conda-forge has no {', '.join(missing)} {cuda}")
    lines = [f"{r.subdir}/{r.file_name} {(r.sha256 or b'').hex()}\n" for r in newest.values()]
    (ROOT / f"doctor/repair/cuda/nvcc-{cuda}.txt").write_text("".join(sorted(lines)))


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
    project = toml.decode((ROOT / "pyproject.toml").read_bytes())
    needed = project["project"]["dependencies"]
    pin_wheels("doctor", needed)
    pin_wheels("uv", [line for line in needed if line.startswith("uv")])
    pin_wheels("rattler", [line for line in needed if line.startswith("py-rattler")])
    for version in NVCC_ON_CONDA_FORGE:
        asyncio.run(pin_compiler(dotted(version)))
    asyncio.run(pin_compat())
