"""Time a rehearsal beside importing vLLM's server and worker, and measure its memory.

usage: python benchmarks/rehearsal.py VENV [--rounds N]

The models are sparse files with whole headers. The commands take turns, once the venv has its
bytecode, which a rehearsal does not write.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import DOCTOR, ENV, Command, argument_parser, peak_megabytes, timed

sys.path.append(str(Path(__file__).parents[1]))
from tests.support import checkpoints, models

IMPORT = "importing the server and the worker"
MODULES = (
    "vllm.entrypoints.cli.serve, vllm.entrypoints.openai.api_server, vllm.v1.worker.gpu_worker"
)
REHEARSE = """
import sys
from doctor.collect.gather import gather
from doctor.collect.rehearsal.played_machine import played_machine
from doctor.collect.rehearsal.rehearse import Rehearser
from doctor.collect.runtime.context import Context
snapshot = gather(sys.argv[1])
rehearser = Rehearser(snapshot, Context.current(), 600, print)
record = rehearser.launch("serve", sys.argv[2:], played_machine(snapshot)).record
sys.exit(not (record.complete and record.passed("checkpoint")))
"""
EXPERT_PARALLEL = ["-tp", "8", "--enable-expert-parallel"]


def main() -> None:
    options = argument_parser(__doc__, "venv", rounds=3).parse_args()
    python, env = options.venv / "bin/python", ENV | {"VLLM_NO_USAGE_STATS": "1"}
    compiling = [python, "-m", "compileall", "-qq", "-j0", options.venv / "lib"]
    subprocess.run(compiling, env=env, capture_output=True)
    with tempfile.TemporaryDirectory() as folder:
        small = checkpoints.smol(Path(folder, "small"))
        large = checkpoints.smol(Path(folder, "large"), models.QWEN3_235B_FP8)
        rehearse: Command = [sys.executable, "-c", REHEARSE, python]
        deep: Command = [DOCTOR, "preflight", "--deep", "--python", python, "--", "vllm", "serve"]
        commands: dict[str, Command] = {
            IMPORT: [python, "-c", f"import {MODULES}"],
            "rehearsing SmolLM2-135M": [*rehearse, small],
            "rehearsing Qwen3-235B FP8": [*rehearse, large, *EXPERT_PARALLEL],
            "all of `preflight --deep` for that": [*deep, large, *EXPERT_PARALLEL],
        }
        peaks = {name: peak_megabytes(line, env, folder)[0] for name, line in commands.items()}
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(options.rounds):
            for name, command in commands.items():
                times[name].append(timed(command, env, folder).seconds)
    print("| | median | range | against the import | peak memory |\n|---|---|---|---|---|")
    for name, samples in times.items():
        median = statistics.median(samples)
        print(
            f"| {name} | {median:.1f} s | {min(samples):.1f} to {max(samples):.1f} s "
            f"| {median / statistics.median(times[IMPORT]):.2f} x | {peaks[name]:,.0f} MB |"
        )


if __name__ == "__main__":
    main()
