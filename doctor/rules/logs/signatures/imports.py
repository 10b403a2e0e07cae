"""Imports that fail for a reason that no more exact signature knows. The wording is Python's."""

from __future__ import annotations

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.paths import checkout_of, importer_of, is_on_windows
from doctor.data.usage import NEEDED_AT_START, TORCH_FAMILY, USED_WHEN_PRESENT
from doctor.findings import Remedy
from doctor.rules.logs.remedies import on_that_machine
from doctor.rules.logs.signature import Cause, Role, Signatures
from doctor.rules.logs.signatures.checkouts import ON_LINUX
from doctor.rules.logs.signatures.companions import built_for_another_torch
from doctor.rules.logs.signatures.installers import is_a_build, other_python

signatures = Signatures()

_ONLY_ON_UNIX = ("resource", "fcntl", "uvloop", "pwd", "grp")
_STANDARD = ("typing", "enum", "collections", "functools", "itertools", "asyncio", "datetime")
_BY_MODULE = {"zmq": "pyzmq", "yaml": "pyyaml", "pil": "pillow", "cpuinfo": "py-cpuinfo"}
_OFTEN_DRIFTING = (
    *("outlines", "xgrammar", "mistral-common", "compressed-tensors", "triton", "ray", "numba"),
    *("lmformatenforcer", "llguidance", "gguf", "cv2", "pynvml", "google", "scipy", "cutlass"),
    *("setuptools", "pkg-resources", "distutils", "openai-harmony", "httpx"),
)


@signatures.add(
    "python-unsupported",
    *("unsupported operand type(s) for |: '", "'type' object is not subscriptable"),
    *("'array.array' is not subscriptable", "'ABCMeta' object is not subscriptable"),
    *("is not supported on Python 3.", "not yet supported for torch.compile"),
    *("dataclass() got an unexpected keyword", "zip() takes no keyword arguments"),
)
def newer_syntax(seen: MatchContext) -> Cause | None:
    if seen.says("for |") and not seen.says("'type'", "GenericAlias", "Meta'"):
        return None
    return other_python(seen)


@signatures.add(
    "vllm-missing",
    *("No module named 'vllm'", "No module named vllm", "vllm: command not found"),
    *("vllm: not found", "command not found: vllm", "'vllm': executable file not found"),
    "PackageNotFoundError",
)
def no_vllm(seen: MatchContext) -> Cause | None:
    of_another = seen.says("PackageNotFoundError") and not seen.find(
        r"(?:for|Error:) (?:The ')?(vllm)\b"
    )
    if of_another or seen.says("named vllm.", "named vllm_"):
        return None
    if checkout := next(filter(None, (checkout_of(f.path) for f in seen.entry.frames)), None):
        remedy = Remedy("Start from another directory, or install the checkout")
        title = f"vLLM is imported from {checkout}, which is not installed"
        return Cause(title, remedy, id="source-shadowing")
    advice = "Activate the environment that has it, or install it in a venv of its own"
    return Cause("vLLM is not installed for this Python", on_that_machine(advice))


signatures.fixed(
    "broken-install",
    *("No module named 'torch._C'", "Failed to load PyTorch C extensions", "found=None"),
    *("no RECORD file was found", "missing `RECORD` file", "duplicate template name"),
    "Only a single TORCH_LIBRARY can be used",
    title="A package is half installed, or its files are those of two releases",
    remedy=on_that_machine("Install the environment afresh", "fix"),
)
signatures.fixed(
    "broken-install",
    "Ignoring invalid distribution",
    title="An interrupted install left part of a package behind",
    remedy=on_that_machine("Reinstall that package"),
    role=Role.NOTICE,
)


@signatures.add("requirement-conflict", "No module named '", role=Role.BROAD)
def no_module(seen: MatchContext) -> Cause | None:
    module = seen.find(r"No module named '([\w.]+)") or ""
    package, user = _package(module), importer_of(seen)
    is_aside = seen.entry.exception is None and not seen.entry.text.startswith("No module named")
    if is_aside or is_a_build(seen) or package == "vllm":
        return None
    if module == "resource" or (module in _ONLY_ON_UNIX and is_on_windows(seen)):
        return Cause("vLLM does not run on Windows", ON_LINUX, id="platform-unsupported")
    if not (_is_known(package) or user == "vllm"):
        return None
    if "." in module:
        return _out_of_step(seen, package, module)
    return Cause(
        f"{user or 'The program'} imports {module}, which is not installed",
        on_that_machine("Install the package that has it, in the version that vLLM requires"),
    )


signatures.fixed(
    "requirement-conflict",
    *("Please install bitsandbytes", "please install Ray with", "requires installation of ray"),
    *("but flashinfer module was not found", "Please install vllm[", "`pip install ray[cgraph]`"),
    title="A feature of this launch needs a package that is missing or too old",
    remedy=Remedy("Install what the error names, together with vllm at its present version"),
    role=Role.BROAD,
)


@signatures.add("dependency-drift", "cannot import name", "has no attribute", role=Role.BROAD)
def no_such_name(seen: MatchContext) -> Cause | None:
    module = seen.find(r"(?:' from|module) '([\w.]+)'") or ""
    name = seen.find(r"(?:import name|attribute) '(\w+)") or ""
    if not (name and seen.entry.exception) or seen.has("partially initialized"):
        return None
    if module in _STANDARD:
        return other_python(seen)
    package = _package(module)
    return _out_of_step(seen, package, f"{module}.{name}") if _is_known(package) else None


def _package(module: str) -> str:
    top = module.partition(".")[0].lower().replace("_", "-")
    return _BY_MODULE.get(top, top)


def _is_known(package: str) -> bool:
    return package in NEEDED_AT_START | USED_WHEN_PRESENT or package in _OFTEN_DRIFTING


def _out_of_step(seen: MatchContext, package: str, name: str) -> Cause:
    user = importer_of(seen)
    if user == package:
        title = f"The installed {package} lacks {name}, a part of itself"
        return Cause(
            title, on_that_machine("Reinstall the package that has it"), id="broken-install"
        )
    if package == "torch" and user in USED_WHEN_PRESENT:
        return built_for_another_torch(seen, user, (f"It uses {name}, which this torch lacks",))
    return Cause(
        f"The installed {package} has no {name}, which {user or 'the program'} expects of it",
        on_that_machine("Install the version of it that this vLLM was released with", "fix"),
        id="requirement-conflict" if package in TORCH_FAMILY else "dependency-drift",
        follows=("torch-abi-mismatch", "transformers-too-new", "transformers-too-old"),
    )
