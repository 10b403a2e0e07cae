"""The compiled operators that vLLM's Python code calls on CUDA."""

import ast
import base64
import hashlib
import os
import re
from collections.abc import Sequence

from doctor.collect.environment.inventory import read_record
from doctor.files import read_bytes, read_text
from doctor.pysource.source import Package
from doctor.pysource.syntax import last_name, nodes, strings
from doctor.snapshot.packages import Distribution

_FILE = "_custom_ops.py"
# Called, and never registered by a CUDA build: ROCm's quick all-reduce and the CPU's operators.
# 0.8.5.post1 also keeps two dead calls to FlashMLA.
_NOT_FOR_CUDA = r"(?:^|_)(?:qr|cpu|xpu|rocm|onednn|flash_mla)(?:_|$)"

Call = tuple[str, str, int | None]
"""An operator's namespace and name, and the number of arguments if that is plain to see."""


def operator_calls(
    folder: str, extensions: Sequence[str], wheel: Distribution | None
) -> list[Call] | None:
    """Return the calls that `extensions` should serve, or None if the source cannot be read."""
    source = Package(folder).module("vllm._custom_ops")
    if not source.text or source.tree.value is None:
        return None
    everything = nodes(source.tree.value, ast.Call)
    modules = {os.path.basename(p).partition(".")[0] for p in extensions}
    spaces = {module.removesuffix("_stable_libtorch") for module in modules}
    spaces |= {"_C_cache_ops", "_C_cuda_utils", "_C_custom_ar"} if "_C" in spaces else set()
    optional = _only_on_the_cpu(os.path.dirname(folder))
    for call in everything:
        if last_name(call) == "hasattr" and ast.unparse(call).startswith("hasattr(torch.ops."):
            optional |= strings(call)
    calls = []
    for call in everything:
        match ast.unparse(call.func).removesuffix(".default").split("."):
            case ["torch", "ops", space, name] if space in spaces and name not in optional:
                unpacks = any(isinstance(a, ast.Starred) for a in call.args)
                unpacks |= any(keyword.arg is None for keyword in call.keywords)
                if not re.search(_NOT_FOR_CUDA, name):
                    calls.append(
                        (space, name, None if unpacks else len([*call.args, *call.keywords]))
                    )
    if wheel and _built_together(folder, extensions, wheel):
        # What such a wheel leaves out, it leaves out by design. One operator shows that it loaded.
        return [call for call in calls if call[:2] == ("_C", "silu_and_mul")]
    return calls


def _only_on_the_cpu(checkout: str) -> set[str]:
    def defined(file: str) -> set[str]:
        return set(re.findall(r'def\(\s*"(\w+)', read_text(f"{checkout}/csrc/{file}")))

    cuda = defined("torch_bindings.cpp") | defined("libtorch_stable/torch_bindings.cpp")
    return defined("cpu/torch_bindings.cpp") - cuda


def _built_together(folder: str, extensions: Sequence[str], wheel: Distribution) -> bool:
    """Whether the Python and the extensions are still as one wheel's `RECORD` lists them."""
    if "precompiled" in wheel.version:
        return False
    rows = (line.rsplit(",", 2) for line in os.fsdecode(read_record(wheel)).splitlines())
    listed = {row[0]: row[1:] for row in rows if len(row) == 3}

    def entry(path: str) -> list[str]:
        return listed.get(f"vllm/{os.path.relpath(path, folder)}", ["", ""])

    digest = hashlib.sha256(read_bytes(f"{folder}/{_FILE}")).digest()
    same_python = entry(f"{folder}/{_FILE}")[0] == (
        "sha256=" + base64.urlsafe_b64encode(digest).decode().rstrip("=")
    )
    return same_python and all(entry(p)[1] == str(os.path.getsize(p)) for p in extensions)
