"""Pins what the image's build fetches besides vLLM: uv, the doctor's dependencies, and nvcc 12.

usage: .venv/bin/python scripts/make_image_pins.py

It needs the `image` dependency group.
"""

import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec import toml
from rattler import Gateway

from doctor.repair.locks.sources import sources_to_publish_from
from doctor.repair.locks.uv import Uv

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "doctor/image/inside"
CUDAS = ("12.4", "12.6", "12.8", "12.9")
"""The CUDA versions that a torch on the default index, or a build of vLLM, brings."""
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
    (FOLDER / f"nvcc-{cuda}.txt").write_text("".join(sorted(lines)))


if __name__ == "__main__":
    project = toml.decode((ROOT / "pyproject.toml").read_bytes())
    needed = project["project"]["dependencies"]
    pin_wheels("doctor", needed)
    pin_wheels("uv", [line for line in needed if line.startswith("uv")])
    pin_wheels("rattler", project["dependency-groups"]["image"])
    for version in CUDAS:
        asyncio.run(pin_compiler(version))
