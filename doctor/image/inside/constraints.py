"""Print what is installed as constraints, so that a later install cannot swap any of it."""

from __future__ import annotations

from importlib.metadata import distributions


def constraint(name: str, version: str) -> str:
    # `torch==2.6.0` would admit 2.6.0+cpu.
    return f"{name}{'===' if name.startswith('torch') else '=='}{version}"


if __name__ == "__main__":
    print(*sorted({constraint(d.name, d.version) for d in distributions()}), sep="\n")
