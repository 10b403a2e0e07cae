"""The commands, as `--help` presents them. Each is run by the module of its name."""

from collections.abc import Sequence
from typing import NamedTuple

EXIT_STATUS = "Exit status: 0 no error found, 1 an error found, 2 the doctor could not do its job."


class Subcommand(NamedTuple):
    """One command, as `--help` describes it."""

    summary: str
    flags: str
    """The function that declares them, as `module.function` in this package."""
    examples: Sequence[str]
    """Each follows `vllm-doctor` and the command's name."""
    aliases: Sequence[str] = ()
    needs_install: bool = False
    """The one file that `portable` writes lacks its dependencies, such as uv."""


COMMANDS = {
    "check": Subcommand(
        "diagnose an environment and this machine",
        "flags.add_check",
        [
            "--python /srv/venv",
            "--pid 4242 --deep",
            "--container vllm",
            "--image team/vllm:1 --gpu 8xH100 --driver 580",
            "--expect-gpus 0 --strict --format json",
        ],
        aliases=["diagnostics"],
    ),
    "explain": Subcommand(
        "name the cause in a pasted log, traceback or collect_env report",
        "flags.add_explain",
        ["vllm.log", "--python /srv/venv train.log", "--format markdown < vllm.log"],
    ),
    "preflight": Subcommand(
        "check a launch, deployment files or Python code before they run",
        "flags.add_preflight",
        [
            "-- vllm serve Qwen/Qwen3-8B -tp 2",
            "--exec -- vllm serve ./model --port 8001",
            "--gpu 8xH100 --driver 580 compose.yaml deploy/",
            "--vllm 0.35.0 src/ train.py",
        ],
    ),
    "snapshot": Subcommand(
        "save the facts, without secrets or personal details",
        "flags.add_snapshot",
        ["-o working.json", "--pid 4242 > service.json", "--ssh gpu7 -o gpu7.json"],
    ),
    "diff": Subcommand(
        "show what changed since it worked, or which machines are the odd ones out",
        "flags.add_diff",
        ["working.json today.json", "fleet/", "--reference golden.json fleet/"],
    ),
    "fix": Subcommand(
        "mend or create the environment from a pinned lock, reversibly",
        "repair_flags.add_fix",
        [
            "--dry-run",
            "--target auto --model Qwen/Qwen3-8B",
            "--requirements requirements.txt",
            "--rollback",
        ],
        needs_install=True,
    ),
    "lock": Subcommand(
        "write the pinned lock of a target, a release or this venv",
        "repair_flags.add_lock",
        [
            "--target cu128 -o requirements.txt",
            "--target auto --with trl",
            "--vllm 0.9.2 --wheelhouse wheels",
        ],
        needs_install=True,
    ),
    "targets": Subcommand(
        "list the targets, and which suit this machine",
        "repair_flags.add_targets",
        ["--format json", "--from node7.json"],
        needs_install=True,
    ),
    "docker": Subcommand(
        "write the build context of a container image, and build it",
        "docker_flags.add_docker",
        ["--build", "--target cu130 --with bitsandbytes -o image"],
        needs_install=True,
    ),
    "portable": Subcommand(
        "write the doctor as one file, which runs with no install and no network",
        "flags.add_portable",
        ["-o vllm-doctor.pyz"],
    ),
    "rules": Subcommand(
        "list the rules, or explain one", "flags.add_rules", ["mixed-gpus", "--format json"]
    ),
    "schema": Subcommand(
        "print the JSON Schema of a report, a snapshot or a comparison",
        "flags.add_schema",
        ["report > report.schema.json"],
    ),
    "completion": Subcommand(
        "print a script that completes commands and flags in your shell",
        "flags.add_completion",
        [
            "bash > ~/.local/share/bash-completion/completions/vllm-doctor",
            "fish > ~/.config/fish/completions/vllm-doctor.fish",
        ],
        needs_install=True,
    ),
}
