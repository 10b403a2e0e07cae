"""Fuzz the readers one after another, and print what each run reached."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from fuzz import READERS

_FIGURES = {
    "seconds": r"Done \d+ runs in (\d+)",
    "executions": r"number_of_executed_units: (\d+)",
    "edges": r"DONE +cov: (\d+)",
    "peak MiB": r"peak_rss_mb: +(\d+)",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("readers", nargs="*", metavar="READER", help=", ".join(READERS))
    parser.add_argument("--seconds", type=int, default=600, help="for each reader")
    parser.add_argument("--timeout", type=int, default=5, help="seconds that one input may take")
    parser.add_argument("--memory", type=int, default=1024, help="MiB that a run may hold")
    parser.add_argument("--work", type=Path, help="keeps the corpora, logs and failing inputs")
    options = parser.parse_args()
    if unknown := set(options.readers) - set(READERS):
        parser.error(f"no reader is called {min(unknown)}")
    work = (options.work or Path(tempfile.mkdtemp(prefix="fuzz-"))).resolve()
    passed = [_fuzz(reader, work / reader, options) for reader in options.readers or READERS]
    return 0 if all(passed) else 1


def _fuzz(reader: str, folder: Path, options: argparse.Namespace) -> bool:
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    command = [
        sys.executable,
        "-m",
        "fuzz.engine",
        reader,
        str(folder / "corpus"),
        f"-max_total_time={options.seconds}",
        f"-timeout={options.timeout}",
        f"-rss_limit_mb={options.memory}",
        f"-artifact_prefix={folder}/",
        "-print_final_stats=1",
    ]
    with open(folder / "log", "wb") as log:
        status = subprocess.run(command, stdout=log, stderr=log).returncode
    if status:
        print(f"{reader}: FAILED, see {folder / 'log'}", flush=True)
        return False
    text = (folder / "log").read_text(errors="replace")
    figures = (f"{re.findall(pattern, text)[-1]} {name}" for name, pattern in _FIGURES.items())
    print(f"{reader}: no fault in {', '.join(figures)}; corpus in {folder}", flush=True)
    return True


if __name__ == "__main__":
    sys.exit(main())
