"""Inject one fault, and keep what the real programs print.

vLLM runs under bash in namespaces of its own. Its only network is loopback, a changed copy of the
venv stands at the venv's path for it alone, and none of its processes outlives the run.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil
from uv import find_uv_bin

from . import damage
from .fault import Fault, Install, Serve
from .scoring import Ending

WITH_RIG = Path(__file__).parents[2] / "tests/rigs/with-rig"
ISOLATED = ["unshare", "-rnpf", "--kill-child", "--mount-proc"]
LOOPBACK_ONLY = [
    "ip link set lo up",
    # With no name server listed, even the lookups of torch and Ray go to 127.0.0.1.
    "[ ! -e /etc/resolv.conf ] || mount --bind /dev/null /etc/resolv.conf",
]
LIMIT_SECONDS = 240
VARIABLES = {
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "LANG": "C.UTF-8",
    "OMP_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
    # Ray then takes 127.0.0.1 for its address, and does not look for a route to the outside.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}
# The second keeps the worker in the engine's process, as it is with one GPU.
ON_THE_PROCESSOR = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
ENTRY_POINTS = """\
[vllm.platform_plugins]
processor = processor_plugin:platform
[vllm.general_plugins]
processor = processor_plugin:replace_kernels
"""
POST = """
import http.client, sys
connection = http.client.HTTPConnection("127.0.0.1", 8000, timeout=60)
connection.request("POST", "/v1/completions", sys.argv[1], {"Content-Type": "application/json"})
connection.getresponse().read()
"""
LISTENER = "python -m http.server --bind 127.0.0.1 8000 & sleep 2"


def inject(fault: Fault, envs: Path, cache: Path, log: Path) -> Ending:
    """`cache` keeps bytecode and vLLM's own caches from one run to the next."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, venv = Path(scratch), envs / fault.env
        if isinstance(fault.run, Install):
            return _install(fault.run, venv, folder, log)
        if not fault.run.packages:
            return _serve(fault.run, venv, venv, folder, cache, log)
        # Hard links need the venv's own disk.
        with tempfile.TemporaryDirectory(dir=envs) as beside:
            subprocess.run(["cp", "-al", venv, copy := Path(beside, "venv")], check=True)
            fault.run.packages(copy)
            return _serve(fault.run, venv, copy, folder, cache, log)


def _install(run: Install, like: Path, folder: Path, log: Path) -> Ending:
    uv, venv = find_uv_bin(), folder / "venv"
    seed = ["--seed"] if run.command.startswith("pip") else []
    making = [uv, "venv", "--quiet", *seed, "--python", str(like / "bin/python"), str(venv)]
    subprocess.run(making, cwd=folder, check=True)
    path = os.pathsep.join([str(venv / "bin"), os.path.dirname(uv), os.environ["PATH"]])
    env = {"PATH": path, "VIRTUAL_ENV": str(venv)}
    if run.on_loopback:
        setup = [*LOOPBACK_ONLY, _quietly(LISTENER)]
        env["HOME"] = str(folder)
        process = _start(ISOLATED, setup, run.command, env, folder, log)
    else:
        process = _start([], [], run.command, os.environ | env, folder, log)
    return _ending(process)


def _serve(run: Serve, venv: Path, copy: Path, folder: Path, cache: Path, log: Path) -> Ending:
    for step in (damage.sound_model, *run.files):
        step(folder)
    env = VARIABLES | {
        "HOME": str(cache),
        "PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPYCACHEPREFIX": str(cache / "bytecode"),
        "TMPDIR": str(folder),
    }
    command = f"vllm serve {shlex.quote(str(folder / 'model'))} --host 127.0.0.1 {run.flags}"
    if run.rig:
        wrapper = [*ISOLATED, str(WITH_RIG), run.rig]
    else:
        wrapper, command = ISOLATED, f"{command} --enforce-eager"
        env |= ON_THE_PROCESSOR | {"PYTHONPATH": str(_plugin(folder))}
    setup = [*LOOPBACK_ONLY, "mount -t tmpfs tmpfs /dev/shm"]
    if copy != venv:
        setup.append(shlex.join(["mount", "--bind", str(copy), str(venv)]))
    if run.before:
        setup.append(_quietly(run.before))
    process = _start(wrapper, setup, command, {**env, **run.variables}, folder, log)
    try:
        deadline = time.monotonic() + LIMIT_SECONDS
        while not re.search(run.cue, log.read_text(errors="replace")):
            if process.poll() is not None:
                return _ending(process)
            if time.monotonic() > deadline:
                return "timed out"
            time.sleep(0.1)
        return _act(run, process)
    finally:
        _stop(process)


def _act(run: Serve, process: subprocess.Popen[bytes]) -> Ending:
    if not run.signal:
        return "cut short"
    [shell] = psutil.Process(process.pid).children()
    [server] = [child for child in shell.children() if "serve" in child.cmdline()]
    inside = ["nsenter", "--preserve-credentials", "-U", "-n", "-t", str(shell.pid)]
    for request in run.requests:
        # vLLM may log that it is ready a moment before it listens.
        time.sleep(1)
        subprocess.run([*inside, sys.executable, "-c", POST, json.dumps(request)], check=True)
    if run.target == "server":
        server.send_signal(run.signal)
        return _ending(process)
    # The engine is the largest child, whatever this release calls it.
    max(server.children(), key=lambda child: child.memory_info().rss).send_signal(run.signal)
    # A server whose engine has died may well leave with status 0.
    return "timed out" if _ending(process) == "timed out" else "failed"


def _plugin(folder: Path) -> Path:
    (info := folder / "plugin/processor_plugin-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: processor-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    shutil.copy(Path(__file__).with_name("processor_plugin.py"), info.parent)
    return info.parent


def _quietly(command: str) -> str:
    return f"({command}) >/dev/null 2>&1"


def _start(
    wrapper: list[str],
    setup: list[str],
    command: str,
    env: Mapping[str, str],
    folder: Path,
    log: Path,
) -> subprocess.Popen[bytes]:
    # With a line after the command, bash stays to tell of a signal as it would to a user.
    lines = ["set -e", "ulimit -c 0", *setup, command, "exit"]
    (folder / "start.sh").write_text("\n".join(lines) + "\n")
    with log.open("wb") as output:
        return subprocess.Popen(
            ["nice", *wrapper, "bash", "start.sh"],
            env=env,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )


def _ending(process: subprocess.Popen[bytes]) -> Ending:
    try:
        return "failed" if process.wait(LIMIT_SECONDS) else "passed"
    except subprocess.TimeoutExpired:
        return "timed out"
    finally:
        _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        members = psutil.Process(process.pid).children(recursive=True)
        # The first is the shell, which must not live to report the others' end in the log.
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.kill()
        process.wait()
        psutil.wait_procs(members, timeout=10)
