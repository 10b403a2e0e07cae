"""Time the checks of code that calls vLLM, and of a release that is not installed.

usage: python benchmarks/callers.py VENV [--rounds N]

The callers are fetched from uv's index. The usual 1,000 files are those of trl, verl and lm-eval,
with all that mention vLLM. The worst case is vLLM's own source, of which each file imports many
names from vLLM. The commands take turns.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from preflight import write_model
from timing import DOCTOR, Command, argument_parser, timed

CALLERS, MORE_CODE = ("trl==0.24.0", "verl==0.6.1"), "lm-eval==0.4.9"
FILES = 1000


def install(target: Path, *requirements: str) -> None:
    command: Command = [DOCTOR.with_name("uv"), "pip", "install", "-q", "--no-deps", *requirements]
    subprocess.run([*command, "--python", sys.executable, "--target", target], check=True)


def copy_files(source: Path, folder: Path) -> str:
    """Return the words for their size."""
    folder.mkdir()
    paths = sorted(source.rglob("*.py"), key=lambda path: (b"vllm" not in path.read_bytes(), path))
    for number, path in enumerate(paths[:FILES]):
        shutil.copy(path, folder / f"file_{number}.py")
    lines = sum(path.read_bytes().count(b"\n") for path in folder.iterdir())
    return f"{len(paths[:FILES]):,} files, {lines:,} lines"


def main() -> None:
    options = argument_parser(__doc__, "venv", rounds=9).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        site, more, usual, worst, model = (Path(scratch, name) for name in "abcde")
        install(site, *CALLERS)
        install(more, *CALLERS, MORE_CODE)
        vllm = next(options.venv.glob("lib/python*/site-packages/vllm"))
        model.mkdir()
        write_model(model)
        check: Command = [DOCTOR, "check", "--python", options.venv]
        preflight: Command = [DOCTOR, "preflight", "--python", options.venv]
        other: Command = [*preflight, "--vllm=0.34.0"]
        launch: Command = ["--", "vllm", "serve", model, "-tp", "8"]
        cases: dict[str, Command] = {
            "`check`": check,
            "`check` with trl and verl": ["env", f"PYTHONPATH={site}", *check],
            f"`preflight` of {copy_files(more, usual)}": [*preflight, usual],
            "the same with `--vllm`": [*other, usual],
            f"`preflight` of vLLM's own {copy_files(vllm, worst)}": [*preflight, worst],
            "`preflight` of a launch": [*preflight, *launch],
            "that launch with `--vllm`": [*other, *launch],
            "and with a flag that no release has": [*other, *launch, "--no-such-flag"],
        }
        rounds = [
            [timed(command, statuses=(0, 1)).seconds for command in cases.values()]
            for _ in range(options.rounds + 1)
        ]
    print("| command | median | range |\n|---|---|---|")
    for name, times in zip(cases, zip(*rounds[1:], strict=True), strict=True):
        spread = f"{min(times):.2f} to {max(times):.2f} s"
        print(f"| {name} | {statistics.median(times):.2f} s | {spread} |")


if __name__ == "__main__":
    main()
