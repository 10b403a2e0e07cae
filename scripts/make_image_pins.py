"""Pins the wheels that an image's build fetches besides vLLM's.

usage: .venv/bin/python scripts/make_image_pins.py
"""

from collections.abc import Sequence
from pathlib import Path

from msgspec import toml

from doctor.repair.locks.sources import sources_to_publish_from
from doctor.repair.locks.uv import Uv

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "doctor/image/inside"


def pin_wheels(name: str, requirements: Sequence[str]) -> None:
    flags = ("--universal", "--python-version=3.10", "--generate-hashes", "--only-binary=:all:")
    command = ("pip", "compile", "-", "--no-header", "--no-annotate", *flags)
    text = Uv(sources_to_publish_from()).ask(f"pin {name}", *command, stdin="\n".join(requirements))
    (FOLDER / f"{name}.txt").write_text(text)


if __name__ == "__main__":
    project = toml.decode((ROOT / "pyproject.toml").read_bytes())
    needed = project["project"]["dependencies"]
    pin_wheels("doctor", needed)
    pin_wheels("uv", [line for line in needed if line.startswith("uv")])
    pin_wheels("rattler", [line for line in needed if line.startswith("py-rattler")])
