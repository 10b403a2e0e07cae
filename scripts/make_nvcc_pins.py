"""Pins conda-forge's nvcc for each CUDA 12 that a stack may have.

usage: .venv/bin/python scripts/make_nvcc_pins.py
"""

import asyncio
import sys
from pathlib import Path

from rattler import Gateway

from doctor.data.cuda import NVCC_ON_CONDA_FORGE
from doctor.snapshot.cuda import dotted

ROOT = Path(__file__).parents[1]
COMPILER = (
    "cuda-cccl_linux-64",
    "cuda-crt-dev_linux-64",
    "cuda-crt-tools",
    "cuda-cudart-static_linux-64",
    "cuda-nvcc-dev_linux-64",
    "cuda-nvcc-tools",
    "cuda-nvvm-tools",
)


async def pin_compiler(cuda: str) -> None:
    wanted = [f"{name} {cuda}.*" for name in COMPILER]
    found = await Gateway().query(["conda-forge"], ["linux-64", "noarch"], wanted, recursive=False)
    records = sorted((r for part in found for r in part), key=lambda r: (r.version, r.build_number))
    newest = {record.name.normalized: record for record in records}
    if missing := set(COMPILER) - newest.keys():
        sys.exit(f"conda-forge has no {', '.join(missing)} {cuda}")
    lines = [f"{r.subdir}/{r.file_name} {(r.sha256 or b'').hex()}\n" for r in newest.values()]
    (ROOT / f"doctor/repair/cuda/nvcc-{cuda}.txt").write_text("".join(sorted(lines)))


if __name__ == "__main__":
    for version in NVCC_ON_CONDA_FORGE:
        asyncio.run(pin_compiler(dotted(version)))
