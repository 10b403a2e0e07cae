"""Ask the real loader, on the interpreter of a real vLLM, which shared objects load.

usage: python real_loader.py FILE...

Each file is tried in a fork of a process that has imported torch, as the loader model assumes.
The answer is null if torch cannot be imported.
"""

import ctypes
import json
import os
import sys

try:
    import torch  # noqa: F401
except (ImportError, OSError):
    print(json.dumps(None))
    sys.exit()


def load(path, siblings):
    """A companion's Python code loads its own libraries in order, as torchaudio's does."""
    try:
        ctypes.CDLL(path)
    except OSError as error:
        lacked = str(error).partition(": cannot open shared object file")[0]
        if lacked not in siblings:
            raise
        load(siblings.pop(lacked), siblings)
        load(path, siblings)


def package_of(path):
    return path.partition("/site-packages/")[2].partition("/")[0]


verdicts, crashed, files = {}, [], sys.argv[1:]
for path in files:
    if not os.fork():
        own = [file for file in files if package_of(file) == package_of(path) != "vllm"]
        try:
            load(path, {os.path.basename(file): file for file in own})
        except OSError:
            os._exit(1)
        os._exit(0)
    status = os.wait()[1]
    verdicts[path] = status == 0
    # The loader found everything, and then the file's own initializers died.
    if os.WIFSIGNALED(status):
        crashed.append(path)
with open("/proc/self/maps") as maps:
    mapped = sorted({line.split()[-1] for line in maps if ".so" in line})
print(json.dumps({"verdicts": verdicts, "crashed": crashed, "mapped": mapped}))
