"""Run the doctor in a fork of a process that has imported it already.

Imports take most of a short run's CPU time. The fork has its own arguments, variables, directory
and pipes, and goes through the same entry point as the command.
"""

import atexit
import gc
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module

_IMPORTED_LATE = ("psutil", "pynvml", "tomllib", "tomli_w", "yaml")


class ForkServer:
    """Starts a server whose loader and interpreter are set up by the variables `env`."""

    def __init__(self, env):
        self._socket, theirs = socket.socketpair()
        with theirs:
            # Python sets up its streams for what they are at its start, so they must be pipes.
            self._process = subprocess.Popen(
                [sys.executable, "-I", __file__, str(theirs.fileno())],
                env=env,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        atexit.register(self._close)

    def run(self, command, env, cwd, stdin, timeout):
        """Return what `subprocess.run` would. With `stdin` None, the input is /dev/null."""
        their_in, our_in = os.pipe()
        our_out, their_out = os.pipe()
        our_err, their_err = os.pipe()
        with tempfile.TemporaryFile("w+") as request, open(os.devnull) as nothing:
            json.dump([list(map(str, command)), env, os.path.abspath(cwd), timeout], request)
            request.seek(0)
            streams = [nothing.fileno() if stdin is None else their_in, their_out, their_err]
            socket.send_fds(self._socket, [b"r"], [request.fileno(), *streams])
        for descriptor in (their_in, their_out, their_err):
            os.close(descriptor)
        with ThreadPoolExecutor() as threads:
            threads.submit(_write, our_in, stdin or "")
            stdout, stderr = threads.map(_read, (our_out, our_err))
        status = self._socket.recv(16)
        assert status, self._process.stderr.read().decode()
        return subprocess.CompletedProcess(command, int(status), stdout, stderr)

    def _close(self):
        self._socket.close()
        self._process.communicate()


def _write(descriptor, text):
    with suppress(BrokenPipeError), open(descriptor, "w", encoding="utf-8") as pipe:
        pipe.write(text)


def _read(descriptor):
    with open(descriptor, encoding="utf-8") as pipe:
        return pipe.read()


def _import_the_doctor():
    # It reads its variables as it is imported, so each run has to import it for itself.
    sys.modules["huggingface_hub"] = None
    ours = pkgutil.walk_packages(import_module("doctor").__path__, "doctor.")
    for name in [*(module.name for module in ours), *_IMPORTED_LATE]:
        if not (name.endswith(("__main__", "_script")) or ".inside" in name):
            with suppress(ImportError):
                import_module(name)
    del sys.modules["huggingface_hub"]
    gc.freeze()


def _run_the_doctor(request, *streams):
    status = 1
    try:
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
            os.close(descriptor)
        with open(request) as file:
            sys.argv, env, cwd, timeout = json.load(file)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        signal.alarm(timeout)
        status = import_module("doctor.cli.main").run()
    except SystemExit as stop:
        status = stop.code
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status or 0)


def _serve(client):
    while descriptors := socket.recv_fds(client, 1, 4)[1]:
        if not (pid := os.fork()):
            client.close()
            _run_the_doctor(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


if __name__ == "__main__":
    _import_the_doctor()
    _serve(socket.socket(fileno=int(sys.argv[1])))
