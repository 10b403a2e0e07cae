"""Time the checks of code that calls vLLM, and of a release that is not installed.

usage: python benchmarks/callers.py VENV [--rounds N]

trl and verl are fetched from uv's index, and put on the import path. The 1,000 files are the first
of the venv's own vLLM, of which nearly all import from it. The commands take turns.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from preflight import write_model
from timing import DOCTOR, ENV, Command, argument_parser, timed

CALLERS = ("trl==0.24.0", "verl==0.6.1")
FILES = 1000


def copy_files(venv: Path, folder: Path) -> int:
    """Return the number of lines."""
    vllm = next(venv.glob("lib/python*/site-packages/vllm"))
    folder.mkdir()
    for number, path in enumerate(sorted(vllm.rglob("*.py"))[:FILES]):
        shutil.copy(path, folder / f"file_{number}.py")
    return sum(path.read_bytes().count(b"\n") for path in folder.iterdir())


def main() -> None:
    options = argument_parser(__doc__, "venv", rounds=9).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        site, code, model = (Path(scratch, name) for name in ("site", "code", "model"))
        install: Command = [DOCTOR.with_name("uv"), "pip", "install", "-q", "--no-deps", *CALLERS]
        subprocess.run([*install, "--python", sys.executable, "--target", site], check=True)
        lines = copy_files(options.venv, code)
        model.mkdir()
        write_model(model)
        check: Command = [DOCTOR, "check", "--python", options.venv]
        preflight: Command = [DOCTOR, "preflight", "--python", options.venv]
        launch: Command = ["--", "vllm", "serve", model, "-tp", "8"]
        cases: dict[str, tuple[Command, dict[str, str]]] = {
            "`check`": (check, {}),
            "`check` with trl and verl": (check, {"PYTHONPATH": str(site)}),
            f"`preflight` of {FILES:,} files, {lines:,} lines": ([*preflight, code], {}),
            "the same with `--vllm 0.34.0`": ([*preflight, code, "--vllm=0.34.0"], {}),
            "`preflight` of a launch": ([*preflight, *launch], {}),
            "that with `--vllm 0.34.0`": ([*preflight, "--vllm=0.34.0", *launch], {}),
            "that with a flag that no release has": (
                [*preflight, "--vllm=0.34.0", *launch, "--no-such-flag"],
                {},
            ),
        }
        rounds = [
            [timed(command, ENV | env, statuses=(0, 1)).seconds for command, env in cases.values()]
            for _ in range(options.rounds + 1)
        ]
    print("| command | median | range |\n|---|---|---|")
    for name, times in zip(cases, zip(*rounds[1:], strict=True), strict=True):
        spread = f"{min(times):.2f} to {max(times):.2f} s"
        print(f"| {name} | {statistics.median(times):.2f} s | {spread} |")


if __name__ == "__main__":
    main()
