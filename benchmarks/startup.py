"""Time `vllm-doctor check` beside the other ways to learn whether an environment works.

usage: python benchmarks/startup.py VENV [--rounds N]

The commands take turns, so that a machine's slow spells hit them all. Each is run once first to
fill the page cache and to write its bytecode.
"""

import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from timing import DOCTOR, ENV, Command, argument_parser, peak_megabytes, timed
from uv import find_uv_bin

CHECK, COLLECT_ENV = "vllm-doctor check", "python -m vllm.collect_env"
IN_COLOUR = "vllm-doctor check (in colour)"
DOCTOR_RUNS_PER_ROUND = 5
ANY_STATUS = range(-255, 256)


def install_env_doctor(python: str, folder: str) -> Command:
    """It must run on the examined interpreter, but is kept out of that environment."""
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python", python, "--target", folder]
    subprocess.run([*install, "env-doctor==0.3.5"], check=True)
    program = f"import sys; sys.path.append({folder!r}); from env_doctor.cli import main; main()"
    return [python, "-c", program, "check"]


def collect_env_of(venv: Path) -> Command:
    # It starts CUDA if it sees a GPU, and on a simulated one that ends it early.
    return ["env", "CUDA_VISIBLE_DEVICES=", str(venv / "bin/python"), "-m", "vllm.collect_env"]


def variables_for(venv: Path) -> dict[str, str]:
    # collect_env lists packages with uv when UV is set, and a uv venv has no pip.
    env = ENV | {"UV": find_uv_bin(), "VIRTUAL_ENV": str(venv), "VLLM_NO_USAGE_STATS": "1"}
    env["PATH"] = f"{venv}/bin:{Path(find_uv_bin()).parent}:{env['PATH']}"
    # env-doctor would fetch its tables from the web; a dead proxy makes it use its own at once.
    env |= {"HTTPS_PROXY": "http://127.0.0.1:9", "NO_PROXY": ""}
    return env


def main() -> None:
    options = argument_parser(__doc__, "venv", rounds=7).parse_args()
    venv, python = options.venv, str(options.venv / "bin/python")
    check: Command = [DOCTOR, "check", "--python", python]
    commands: dict[str, Command] = {
        CHECK: check,
        # As on a terminal, where rich is imported too.
        IN_COLOUR: ["env", "FORCE_COLOR=1", *check],
        'python -c "import vllm"': [python, "-c", "import vllm"],
        COLLECT_ENV: collect_env_of(venv),
    }
    env = variables_for(venv)
    times: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as cwd:
        commands["env-doctor check"] = install_env_doctor(python, f"{cwd}/env-doctor")
        for name, command in commands.items():
            timed(command, env, cwd, (0,) if name == COLLECT_ENV else ANY_STATUS)
        for _ in range(options.rounds):
            for name, command in commands.items():
                runs = DOCTOR_RUNS_PER_ROUND if name.startswith(CHECK) else 1
                times[name] += [timed(command, env, cwd, ANY_STATUS).seconds for _ in range(runs)]
        peaks = {
            name: max(
                peak_megabytes(command, env, cwd) for _ in range(3 if name.startswith(CHECK) else 1)
            )
            for name, command in commands.items()
        }

    doctor = statistics.median(times[CHECK])
    print("| command | median | range | against the doctor | peak memory | exit status |")
    print("|---|---|---|---|---|---|")
    for name, samples in times.items():
        median, (memory, status) = statistics.median(samples), peaks[name]
        print(
            f"| `{name}` | {median:.2f} s | {min(samples):.2f} to {max(samples):.2f} s "
            f"| {median / doctor:.1f} x | {memory:.0f} MB | {status} |"
        )


if __name__ == "__main__":
    main()
