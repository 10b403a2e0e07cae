"""Makes every generated file anew, as after a release of vLLM.

The steps run on a copy of the checkout, each on the results of those before it. The checkout is
changed only once all have succeeded. Packages come from uv's index, CUDA's parts from conda-forge.
"""

import argparse
import gzip
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]
STEPS = {
    "releases": "doctor/data/releases.json",
    "release_index": "doctor/data/release_index/*.json*",
    "model_types": "doctor/data/model_types.json",
    "torch_symbols": "doctor/data/torch_symbols.json",
    "locks": "lockfiles/*.txt",
    "image_pins": "doctor/image/inside/*.txt",
    "nvcc_pins": "doctor/repair/cuda/*.txt",
    "cuda_compat": "doctor/data/cuda_compat.json",
    "advisories": "doctor/data/advisories.json",
    "dockerfiles": "docker/*/Dockerfile",
}
"""The steps in order, each with the files that its `scripts/make_STEP.py` writes."""
_COPIED = ("doctor", "docker", "lockfiles", "scripts")
_ADDRESS = re.compile(rb"\w://")


class Failed(Exception):
    pass


def generate(steps: Sequence[str], arguments: dict[str, list[str]]) -> dict[Path, bytes]:
    """Run the steps on a copy, and return the files that would change, by their relative path."""
    with tempfile.TemporaryDirectory(prefix="vllm-doctor-refresh.") as scratch:
        copy = Path(scratch)
        for folder in _COPIED:
            shutil.copytree(ROOT / folder, copy / folder, ignore=lambda *_: ["__pycache__"])
        shutil.copy(ROOT / "pyproject.toml", copy)
        env = {**os.environ, "PYTHONPATH": scratch, "VLLM_DOCTOR_RELEASES": ""}
        for step in steps:
            print(f"== {step}", file=sys.stderr, flush=True)
            command = [sys.executable, f"{copy}/scripts/make_{step}.py", *arguments.get(step, ())]
            if status := subprocess.run(command, env=env).returncode:
                raise Failed(f"the step {step} ended with status {status}")
        made = {
            path.relative_to(copy): path.read_bytes()
            for step in steps
            for path in sorted(copy.glob(STEPS[step]))
        }
    return {path: data for path, data in made.items() if data != _present(path)}


def validate(changes: dict[Path, bytes]) -> None:
    """An address would tie every user to this machine's index, and could hold its password."""
    for path, data in changes.items():
        if not data.strip():
            raise Failed(f"{path} came out empty")
        if _ADDRESS.search(gzip.decompress(data) if path.suffix == ".gz" else data):
            raise Failed(f"{path} would hold an address; look at uv's settings")


def install(changes: dict[Path, bytes]) -> None:
    """Write all the files before renaming any, so that a full disk spoils none."""
    staged = {ROOT / path: ROOT / path.with_name(f".{path.name}.new") for path in changes}
    try:
        for (target, new), data in zip(staged.items(), changes.values(), strict=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            new.write_bytes(data)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
        for target, new in staged.items():
            new.replace(target)
    finally:
        for new in filter(Path.is_file, staged.values()):
            new.unlink()


def _present(path: Path) -> bytes | None:
    return (ROOT / path).read_bytes() if (ROOT / path).exists() else None


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"of {', '.join(STEPS)}")
    parser.add_argument("--dry-run", action="store_true", help="only list what would change")
    parser.add_argument("--afresh", action="store_true", help="read known wheels again too")
    parser.add_argument(
        "--sources", type=Path, metavar="DIR", help="keep the releases' Python files for next time"
    )
    parser.add_argument("--osv", type=Path, metavar="DIR", help="OSV records of vLLM's advisories")
    options = parser.parse_args()
    if unknown := set(options.steps) - STEPS.keys():
        parser.error(f"there is no step {', '.join(sorted(unknown))}")
    arguments = dict.fromkeys(("releases", "torch_symbols"), ["--afresh"] if options.afresh else [])
    arguments["release_index"] = [str(options.sources)] if options.sources else []
    arguments["advisories"] = [str(options.osv)] if options.osv else []
    try:
        changes = generate([step for step in STEPS if step in (options.steps or STEPS)], arguments)
        validate(changes)
        if not options.dry_run:
            install(changes)
    except (Failed, OSError, KeyboardInterrupt) as error:
        print(f"Nothing was changed: {str(error) or 'interrupted'}", file=sys.stderr)
        return 1
    for path in changes:
        print("would change" if options.dry_run else "changed", path)
    if not changes:
        print("everything is current")
    return 0


if __name__ == "__main__":
    sys.exit(main())
